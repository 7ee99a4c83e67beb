"""The master imports the libraries, or on two cores that alone would use up a worker's 30 s."""

import transformers.models.llama.modeling_llama  # noqa: F401
