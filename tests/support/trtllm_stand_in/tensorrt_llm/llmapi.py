from . import configs
from .llm import LLM, RequestError
from .results import CompletionOutput
from .sampling_params import SamplingParams

__all__ = ["LLM", "CompletionOutput", "RequestError", "SamplingParams"]

globals().update(configs.EXPORTED)
