# Copy to .buildkite/pipeline.yml. It expects gate.toml at the root of your repository:
# `specparity gate --init` writes one. $$ is a variable that is left for the agent to fill in.
env:
  # specparity is not on PyPI. Put its git URL here, with a commit, or the path of a checkout.
  SPECPARITY: git+https://example.com/YOUR-COPY/specparity.git@COMMIT

steps:
  - label: "Gate shard %n"
    key: shards
    parallelism: 2
    timeout_in_minutes: 60
    # agents: { queue: gpu }
    command: |
      python3 -m venv .gate-env
      .gate-env/bin/pip install "$$SPECPARITY" torch transformers
      shard=$$((BUILDKITE_PARALLEL_JOB + 1))
      .gate-env/bin/specparity gate gate.toml --shard "$$shard/$$BUILDKITE_PARALLEL_JOB_COUNT" --out "shards/$$shard"
    artifact_paths: "shards/**/*"
    # The merge gives the answer.
    soft_fail:
      - exit_status: 1
      - exit_status: 3
    retry:
      automatic:
        - exit_status: -1 # the agent was lost
          limit: 2

  - label: "Gate"
    depends_on: shards
    # A shard that was lost shows as cells that did not run, which is no pass.
    allow_dependency_failure: true
    command: |
      python3 -m venv .gate-env
      .gate-env/bin/pip install "$$SPECPARITY"
      buildkite-agent artifact download "shards/*" . --step shards
      status=0
      .gate-env/bin/specparity merge gate.toml shards --out gate-out || status=$$?
      if [ "$$status" = 0 ]; then style=success; else style=error; fi
      if [ -f gate-out/report.md ]; then buildkite-agent annotate --context gate --style "$$style" < gate-out/report.md; fi
      exit "$$status"
    # At a release, commit report.json as the file that `baseline` names.
    artifact_paths: "gate-out/**/*"
