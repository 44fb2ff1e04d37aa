version: "2"

run:
  build-tags: [interop, faults]
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - fatcontext
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - gomoddirectives
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (*text/tabwriter.Writer).Flush
    govet:
      enable: [nilness, unusedwrite, sortslice]
    nolintlint:
      require-explanation: true
      require-specific: true
    gocritic:
      disabled-checks: [ifElseChain, singleCaseSwitch]
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck, disableChecksOnConstants, disableChecksOnMethods]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
    usetesting:
      context-background: false # A cleanup outlives t.Context.
    depguard: # Imports run one way: cmd, plugins, kernel, storage and coordination, sdk.
      rules:
        sdk:
          list-mode: strict
          files: ["${base-path}/sdk/*.go", "!$test"]
          allow: [$gostd, github.com/klamm/klamm/sdk]
        foundations:
          list-mode: lax
          files: ["${base-path}/storage/**", "${base-path}/coordination/**", "!$test"]
          deny:
            - {pkg: github.com/klamm/klamm/kernel, desc: storage and coordination lie below the kernel}
            - {pkg: github.com/klamm/klamm/plugins, desc: storage and coordination lie below the plugins}
        kernel:
          list-mode: lax
          files: ["${base-path}/kernel/**", "!$test"]
          deny:
            - {pkg: github.com/klamm/klamm/plugins, desc: a build may leave out any plugin}
            - {pkg: github.com/klamm/klamm/coordination/, desc: "the kernel knows the contract, and no backend"}
            - {pkg: github.com/twmb/franz-go, desc: the kernel never sees an API key}
            - {pkg: github.com/tetratelabs/wazero, desc: a runtime is a module}
            - {pkg: google.golang.org/grpc, desc: a runtime is a module}
            - {pkg: net/http, desc: the kernel never sees a socket}
        below-cmd:
          list-mode: lax
          files: ["!${base-path}/cmd/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - {pkg: github.com/klamm/klamm/cmd, desc: only a main package imports the command line}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go$, linters: [modernize], text: "^stringsbuilder:"} # A test's few words need no builder.
