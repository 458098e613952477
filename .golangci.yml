version: "2"

run:
  tests: true
  build-tags: [grpcnotrace, kernel, kueue, releases, soak]

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - revive
    - unconvert
  settings:
    depguard:
      rules:
        node-takeover:
          files: ["!**/pkg/internal/node/agent/*.go"]
          deny:
            - pkg: rbln-npu-operator/pkg/internal/node/takeover
              desc: only the agent runs the takeover, and others get its nodestate.TakeoverStatus
        pure-node-state:
          files: ["**/pkg/internal/node/nodestate/*.go"]
          deny:
            - {pkg: os, desc: nodestate does no I/O}
            - {pkg: context, desc: nodestate never waits}
            - {pkg: sync, desc: nodestate takes no locks}
        control-takeover:
          list-mode: lax
          files:
            - "**/pkg/internal/**"
            - "!**/pkg/internal/control/*.go"
            - "!**/pkg/internal/control/takeover/**"
          deny:
            - pkg: rbln-npu-operator/pkg/internal/control/takeover
              desc: declare an interface instead, and let package control connect it to the takeover
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Error return value of `(.*\.Close|fmt\.Fprint(f|ln)?)` is not checked'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
