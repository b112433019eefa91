"""The hub's real client, against a small server that speaks its protocol."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from specparity.backends import UsageError

COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        listing = re.match(r"/api/models/(.+)/revision/(\w+)", self.path)
        name, revision, *file = (listing or re.match(r"/(.+)/resolve/(\w+)/(.+)", self.path)).groups()
        folder = hub.root / name
        if listing and not hub.has_api:
            self.reply(404)
        elif not folder.is_dir():
            self.reply(404, X_Error_Code="RepoNotFound")
        elif revision not in ("main", COMMIT):
            self.reply(404, X_Error_Code="RevisionNotFound")
        elif listing:
            siblings = [{"rfilename": path.name} for path in folder.iterdir()]
            self.reply(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode())
        elif "gated" in name and self.headers["Authorization"] != "Bearer key":
            self.reply(403, X_Error_Code="GatedRepo")
        elif self.headers["Range"] and hub.errors:
            self.reply(hub.errors.pop(), Retry_After=0)
        elif (folder / file[0]).is_file():
            self.send_file(folder / file[0])
        else:
            self.reply(404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET  # noqa: N815

    def send_file(self, path):
        data = path.read_bytes()
        if self.server.has_ranges and (span := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            part = data[int(span[1]) : int(span[2]) + 1]
            self.server.weight_bytes.append(len(part))
            self.reply(206, part, Content_Range=f"bytes {span[1]}-{span[2]}/{len(data)}")
        else:
            self.server.weight_bytes.append(len(data) * (path.suffix == ".safetensors"))
            self.reply(200, data, ETag=f'"{hashlib.sha1(data).hexdigest()}"')

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"X_Repo_Commit": COMMIT, "Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(make, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(root=make.root, requests=[], weight_bytes=[], has_api=True, has_ranges=True)
        server.errors = []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # The client reads its environment variables once, into these.
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(make.root / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_api", [True, False])
def test_only_headers_and_the_vocabulary_map_are_read(make, doctor, hub, has_api):
    hub.has_api = has_api
    make.write("org/target", make.trunk(), shards=2)
    head = make.layer("midlayer.", 128) | {"fc.weight": [64, 192], "lm_head.weight": [2, 64]}
    make.write("org/head", head | {"d2t": make.integers([5, 4])}, draft_vocab_size=2)
    answer = doctor("org/target", "eagle3:model=org/head")
    assert answer.summary == ("fail", "vocabulary_map")
    assert sum(hub.weight_bytes) < 4000
    assert not list(make.root.glob("cache/**/*.safetensors"))


def test_a_server_without_ranges_still_gives_headers(make, doctor, hub):
    hub.has_ranges = False
    make.model("org/target")
    assert doctor("org/target").summary == ("pass",)


def test_a_busy_hub_is_asked_again_and_no_token_is_blamed(make, doctor, hub):
    make.model("org/target")
    hub.errors = [429, 503]
    assert doctor("org/target").summary == ("pass",)
    hub.errors = [429] * 9
    with pytest.raises(UsageError, match=r"busy or out of reach \(HTTP 429") as raised:
        doctor("org/target")
    assert "HF_TOKEN" not in str(raised.value)


def test_a_missing_shard(make, doctor, hub):
    (make.write("org/target", make.trunk(), shards=2) / "model-00001-of-00002.safetensors").unlink()
    assert doctor("org/target").summary == ("fail", "missing_shard")


def test_a_token_opens_a_gated_model(make, doctor, hub):
    make.model("org/gated")
    with pytest.raises(UsageError, match="HF_TOKEN"):
        doctor("org/gated")
    assert doctor("org/gated", token="key").summary == ("pass",)


@pytest.mark.parametrize(
    ("name", "revision"), [("org/tagret", None), ("org/target", "v9"), ("no*name", None)]
)
def test_a_wrong_name_or_revision(make, doctor, hub, name, revision):
    make.model("org/target")
    with pytest.raises(UsageError, match="Check the name, the revision"):
        doctor(name, revision=revision)


def test_offline_it_uses_the_cache_alone(make, doctor, hub, monkeypatch):
    weights = make.model("org/target") / "model.safetensors"
    doctor("org/target")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert doctor("org/target").summary == ("inconclusive",)
    weights.rename(make.root / "cache/models--org--target/snapshots" / COMMIT / weights.name)
    assert doctor("org/target").summary == ("pass",)
    with pytest.raises(UsageError, match="not in its cache"):
        doctor("org/other")
    assert hub.requests == []


@pytest.mark.download
@pytest.mark.long
def test_published_models(doctor):
    target, drafter = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "135M"))
    assert doctor(target, f"draft:model={drafter}").summary == ("pass",)
    assert doctor(target, "draft:model=gpt2").summary == ("fail", "tokenizer_mismatch", "short_context")
