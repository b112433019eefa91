import sys
from pathlib import Path

import pytest

from specparity.backends import UsageError
from specparity.launch import read_launch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The files hold POSIX paths.")

SPEC = '{"method": "mtp", "num_speculative_tokens": 2}'
REST = f"--max-model-len 4096 --speculative-config '{SPEC}'"
LISTED = f"--max-model-len, 4096, --speculative-config, '{SPEC}'"
# Each starts /data/m with REST and VLLM_X=1. The first file is the one that is named.
DEPLOYMENTS = {
    "compose, folded, with anchors and a sidecar": {
        "c.yml": f"""
x-base: &base
  image: vllm/vllm-openai:${{TAG:-latest}}
  environment: {{VLLM_X: 1, HF_TOKEN: }}
services:
  ui: {{image: webui, command: sh -c 'case $$1 in'}}
  embedder: {{<<: *base, command: --model e}}
  llm:
    <<: *base
    volumes: [{{type: bind, source: /data, target: /models}}, "cache:/root/.cache"]
    command: >
      /models/m \\
      {REST}
"""
    },
    "compose with .env and env_file": {
        "d/c.yaml": """
services:
  llm:
    build: .
    env_file: [vars.env, {path: absent.env, required: false}]
    command: [--model, "${MODEL:?}", --max-model-len, "${LEN:-${SHORT:-4096}}", -sc, $SPEC]
""",
        "d/.env": f"ROOT=/data # on the host\nexport MODEL=\"${{ROOT}}/m\"\nSPEC='{SPEC}'\n",
        "d/vars.env": "# tuning\nVLLM_X=1\n",
    },
    "compose with extends and an override": {
        "compose.yaml": """
services:
  llm: {extends: {file: base.yml, service: base}, command: old, environment: [VLLM_X=0]}
""",
        "base.yml": "services: {base: {image: x, entrypoint: vllm serve}}",
        "compose.override.yml": f"services: {{llm: {{command: [/data/m, {LISTED}], "
        "environment: {VLLM_X: 1}}}",
    },
    "compose with a mounted script": {
        "c.yml": "services: {llm: {image: x, entrypoint: [bash, /run.sh, /w/m], "
        "volumes: [./s.sh:/run.sh, /data:/w]}}",
        "s.sh": f"export VLLM_X=1\nexec vllm serve $1 {REST}",
    },
    "compose whose entrypoint takes the command as its arguments": {
        "c.yml": f"""
services:
  llm:
    image: x
    volumes: [./vars.sh:/etc/vars.sh]
    entrypoint: [bash, -c, 'source /etc/vars.sh; exec vllm serve "$$@"', --]
    command: [/data/m, {LISTED}]
""",
        "vars.sh": "export VLLM_X=1",
    },
    "compose with the shell's own variables": {
        "c.yml": f"""
services:
  llm:
    image: x
    entrypoint: /bin/sh -c
    command:
      - |
        M=/data/m
        VLLM_X=1 vllm serve $${{M}} {REST}
"""
    },
    "one service in a fence": {
        "issue.md": f"Mine:\n```yaml\nllm:\n  image: vllm/vllm-openai\n  environment: [VLLM_X=1]\n"
        f"  command: [/data/m, {LISTED}]\n```\nThen:\n```bash\ndocker compose up\n```"
    },
    "kubernetes with a ConfigMap and a secret": {
        "k.yaml": f"""
kind: ConfigMap
apiVersion: v1
metadata: {{name: c}}
data: {{X: "1", config.yaml: "max-model-len: 4096"}}
---
kind: CronJob
apiVersion: batch/v1
spec:
  jobTemplate:
    spec:
      template:
        spec:
          volumes: [{{name: w, hostPath: {{path: /data}}}}, {{name: c, configMap: {{name: c}}}}]
          containers:
            - {{name: proxy, image: envoy, args: [--port, "80"]}}
            - name: llm
              image: x
              command: [/bin/sh, -c]
              args:
                - |
                  vllm serve /w --config /etc/c/config.yaml -sc '{SPEC}' --port $(nproc)
              env:
                - {{name: VLLM_X, valueFrom: {{configMapKeyRef: {{name: c, key: X}}}}}}
                - {{name: HF_TOKEN, valueFrom: {{secretKeyRef: {{name: s, key: t}}}}}}
                - {{name: VLLM_HOST_IP, valueFrom: {{fieldRef: {{fieldPath: status.podIP}}}}}}
              volumeMounts: [{{name: w, mountPath: /w, subPath: m}}, {{name: c, mountPath: /etc/c}}]
"""
    },
    "systemd with a drop-in": {
        "v.service": """
[Service]
Environment="VLLM_X=0" GONE=1
UnsetEnvironment=GONE
EnvironmentFile=-/absent
EnvironmentFile=vars
ExecStartPre=/bin/mkdir -p %t/x
ExecStart=/bin/false
""",
        "v.service.d/override.conf": """
[Service]
ExecStart=
ExecStart=-vllm serve /data/m \\
# --seed 1 \\
  --max-model-len 4096 \\
  --speculative-config "{\\"method\\": \\"mtp\\", \\"num_speculative_tokens\\": 2}" $MORE
""",
        "vars": "VLLM_X=1\n",
    },
    "systemd that runs a script": {
        "v.service": "[Service]\nWorkingDirectory=d\nEnvironment=VLLM_X=1\nExecStart=/bin/bash s.sh",
        "d/s.sh": f"./prepare.sh\nvllm serve /data/m {REST}",
    },
    "podman unit": {
        "v.container": f"[Container]\nImage=vllm/vllm-openai\nVolume=/data:/w:Z\nEnvironment=VLLM_X=1\n"
        f"Exec=/w/m {REST}"
    },
    "recipe with single braces": {
        "r.yaml": """
model: /data/m
defaults: {k: 2, length: 4096, spec: '{"method": "mtp", "num_speculative_tokens": {k}}'}
env: {VLLM_X: "${X:-1}"}
command: vllm serve {model} --max-model-len {length} -sc '{spec}'
"""
    },
    "recipe without a command": {
        "r.yaml": f"model: /data/m\nenv: {{VLLM_X: 1}}\n"
        f"defaults: {{max_model_len: 4096, speculative_config: {SPEC}}}"
    },
}


def saved(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return next(iter(files))


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_every_deployment_gives_the_same_launch(name):
    script = read_launch(saved(DEPLOYMENTS[name]), {})
    assert (script.model, script.arguments) == ("/data/m", ("--max-model-len", "4096"))
    assert script.speculative_config == {"method": "mtp", "num_speculative_tokens": 2}
    assert script.env == {"VLLM_X": "1"}


def test_one_of_several_servers_is_named():
    service = "{image: vllm/vllm-openai, command: %s --spec-method mtp}"
    saved({"c.yml": f"services: {{a: {service % 'x'}, b: {service % 'y'}}}"})
    with pytest.raises(UsageError, match=r"several servers: a, b\. Name one: --launch 'c\.yml#a'"):
        read_launch("c.yml", {})
    assert read_launch("c.yml#b", {}).model == "y"


def test_a_containers_gpus_are_the_hosts():
    script = read_launch(
        """docker run --gpus '"device=2,3"' -e CUDA_VISIBLE_DEVICES=1 vllm/vllm-openai m""", {}
    )
    assert script.env == {"CUDA_VISIBLE_DEVICES": "3"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yml", "jobs: {x: {run: vllm serve m}}", "This is YAML, but not"),
        ("a", '{"engine": "vllm serve m"}', "This is JSON, but not"),
        ("a.yml", "model: m\nport: 1", "vllm serve --config a.yml"),
        ("a.yml", "services:\n  a:\n   b: 'hunter2", "not valid YAML"),
        ("a.yml", "services: {a: {image: x, command: {hunter2: 1}}}", "$.command"),
        ("a.yml", "services: {a: {image: vllm/vllm-openai, command: $M}}", "$M, which is not set"),
        ("a.yml", "services: {a: {image: nginx}}", "Read as a Compose file, it reaches no"),
        ("a.yml", "image: {{ .Values.image }}", "helm template"),
        ("a.yml", "command: vllm serve m --seed {seed}", "no value for {seed}"),
        ("a.yml", "containers: [{image: vllm/vllm-openai, args: [$(M)]}]", "$M, which is not set"),
        ("Dockerfile", "FROM vllm/vllm-openai\nCMD vllm serve m", "a Dockerfile"),
        ("a.py", "LLM('m', hf_token='hunter2')", "--backend vllm --model m "),
        ("a@.service", "[Service]\nExecStart=vllm serve %i", "value of %i"),
    ],
)
def test_what_cannot_be_read_is_named(name, text, cause):
    with pytest.raises(UsageError) as raised:
        read_launch(saved({name: text}), {})
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)
