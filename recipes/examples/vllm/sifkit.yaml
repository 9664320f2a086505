# Serve a language model with vLLM. See serve.py for the commands.
version: 1
name: vllm
pip:
  - vllm
sites:
  lumi:
    # PyPI's vLLM is for CUDA. This image of the LUMI AI Factory has one for LUMI's GPUs.
    base: docker.io/lumiaifactory/lumi-multitorch:full-u24r72f21m50t211-20261028_090706
