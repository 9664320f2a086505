"""Start a vLLM server on the job's GPUs, and send it each line of a file as a question.

    sifkit build sifkit.yaml --site mn5 -o vllm.sif
    sifkit job vllm.sif --site mn5 --account NAME --gpus-per-node 1 --time 30m \
        --submit -- python serve.py MODEL questions.txt

MODEL is a chat model's name on the Hugging Face Hub, or a folder if the node has no internet.
Further arguments go to `vllm serve`.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

model, questions, *flags = sys.argv[1:]

# Other users' jobs may share the node, so take a free port and require a key.
with socket.create_server(("127.0.0.1", 0)) as probe:
    host, port = probe.getsockname()
key = secrets.token_hex()
client = openai.OpenAI(base_url=f"http://{host}:{port}/v1", api_key=key)


def is_ready() -> bool:
    try:
        client.models.list()
    except openai.APIConnectionError:
        return False
    return True


def ask(question: str) -> str:
    reply = client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": question}], max_tokens=200
    )
    return f"> {question}\n{reply.choices[0].message.content}\n"


command = ["vllm", "serve", model, f"--host={host}", f"--port={port}", *flags]
with subprocess.Popen(command, env=os.environ | {"VLLM_API_KEY": key}, stdout=sys.stderr) as server:
    try:
        while not is_ready():
            if server.poll() is not None:
                sys.exit("vLLM stopped before it was ready")
            time.sleep(5)
        with ThreadPoolExecutor(32) as pool:  # vLLM batches the requests that arrive together.
            print(*pool.map(ask, Path(questions).read_text().splitlines()), sep="\n")
    finally:
        server.terminate()
