"""Runs Python from the manual in a worker."""


def run(session, code):
    """Code sees what earlier code defined. Its `model` becomes the session's."""
    names = vars(session).setdefault("recipe_names", {})
    exec(code, names)
    session.model = names.get("model")


def save_adapter(session, rank):
    """A LoRA adapter for the model, made on the CPU."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained("model")
    get_peft_model(base, LoraConfig(r=rank, target_modules="all-linear")).save_pretrained("adapter")
