"""Two web workers stream tokens from two replicas of a model, which restart and lose no request."""

import multiprocessing as mp
import signal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import cushare
from transformers import GPT2LMHeadModel, GPT2Tokenizer

NAME, MODEL, TOKENS = "web-tokens", "distilbert/distilgpt2", 4


def replica() -> None:
    tokenizer, model = GPT2Tokenizer.from_pretrained(MODEL), GPT2LMHeadModel.from_pretrained(MODEL)
    with cushare.Server(NAME, shared=True, device="host") as server:
        signal.signal(signal.SIGTERM, lambda *_: server.close())  # It still finishes what it took.
        for request in server:
            tokens = tokenizer.encode(request.value, return_tensors="pt")
            for _ in range(TOKENS):
                tokens = model.generate(tokens, max_new_tokens=1, do_sample=False, pad_token_id=0)
                if not request.send(tokenizer.decode(tokens[0, -1])):
                    break
            request.reply()


def web_worker(ports: "mp.Queue[int]") -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            prompt = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()
            for token in client.stream(prompt, timeout=60):
                self.wfile.write(f"{token!r}\n".encode())

    client = cushare.Client(NAME, follow=True, device="host")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        ports.put(web.server_port)
        web.serve_forever()


if __name__ == "__main__":
    mp.set_start_method("fork")  # Each replica then starts with Transformers imported.
    ports: "mp.Queue[int]" = mp.Queue()
    for _ in range(2):
        mp.Process(target=replica, daemon=True).start()
    replicas, texts = mp.active_children(), []
    for _ in range(2):
        mp.Process(target=web_worker, args=(ports,), daemon=True).start()
    urls = [f"http://127.0.0.1:{ports.get(timeout=600)}" for _ in range(2)]
    for old in [*replicas, None]:
        responses = [urlopen(url, b"The capital of France is") for url in urls * 2]
        first = responses[0].readline()
        if old:  # One response is under way by now, and others wait.
            old.terminate()
            mp.Process(target=replica, daemon=True).start()
        texts += [first + responses[0].read(), *(each.read() for each in responses[1:])]
    assert all(text == texts[0] and text.count(b"\n") == TOKENS for text in texts), texts
    print(len(texts), "whole and equal responses:", *texts[0].decode().splitlines())
