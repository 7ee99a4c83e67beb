"""A model that transformers saves, loads and runs."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from .pytorch import HEAD_SIZE, VOCABULARY, TorchModel, tensor_bytes, tokens


class Llama(TorchModel):
    def __init__(self, options):
        super().__init__(options)
        width, depth, self.new_tokens = (1024, 1, 2) if options.simulated else (2048, 8, 8)
        configuration = LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=width,
            intermediate_size=3 * width,
            num_hidden_layers=depth,
            num_attention_heads=width // HEAD_SIZE,
            num_key_value_heads=width // HEAD_SIZE // 2,
        )

        def make(folder):
            torch.manual_seed(0)
            LlamaForCausalLM(configuration).to(torch.bfloat16).save_pretrained(folder)

        folder = self.made_once("llama", make)
        # Old releases load 32-bit weights unless told, by a keyword that has changed its name.
        self.network = LlamaForCausalLM.from_pretrained(folder).to(torch.bfloat16)

    def answers(self):
        for length in self.lengths:
            prompt = tokens(length).to(self.device)
            generated = self.network.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                do_sample=False,
                max_new_tokens=self.new_tokens,
                pad_token_id=0,
                output_logits=True,
                return_dict_in_generate=True,
            )
            yield b"".join(map(tensor_bytes, generated.logits))
