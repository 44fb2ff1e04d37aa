# docs/testing.md says what each target runs and needs.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.PHONY: build run test race lint lint-go lint-clients lint-rust govulncheck interop faults soak cluster fuzz bench dist tools clean

ARGS ?=
FUZZTIME ?= 10s
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# Tests, composed builds and releases then share one compiled copy of each library.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

# -count=1, because Go's test cache does not see the source of a binary that a test builds. Vet is part of make lint.
GO_TEST := go test -count=1 -vet=off

GOLANGCI_VERSION := 2.12.2
GOLANGCI := .cache/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint
GOVULNCHECK_VERSION := 1.11.0
CLIENTS := tests/interop/testdata/clients
PYTHON := .cache/python
NODE := $(CLIENTS)/node_modules
CONSOLE_JS := plugins/console/internal/site/assets/console.js
JAVA = $(shell find internal plugins tests -name '*.java' -not -path '*/node_modules/*')
CRATES := sdk/rust examples/plugins/scratch-rust

# The folders of the test files in which a line matches $(1).
tests_with = $(sort $(dir $(call files_with,$(1))))
files_with = $(shell grep -rlE --include='*_test.go' --exclude-dir=.cache --exclude-dir=testdata '$(1)' .)
# A pattern for the tests that have the tag, so that those beside them don't run twice.
INTEROP_TESTS = ^($(shell sed -nE 's/^func (Test[A-Za-z0-9_]+).*/\1/p' $(call files_with,^//go:build interop) | sort -u | paste -sd'|' -))$$

build:
	go build -o bin/klamm ./cmd/klamm

run: build
	bin/klamm serve $(ARGS)

test:
	$(GO_TEST) $(ARGS) ./...

race:
	CGO_ENABLED=1 $(GO_TEST) -race $(ARGS) ./...

lint: lint-go lint-clients lint-rust

# A cache that checkouts share names each other's files, and misses their nolint comments once one is removed.
lint-go: export GOLANGCI_LINT_CACHE = $(CURDIR)/.cache/lint
lint-go: $(GOLANGCI)
	$(GOLANGCI) run ./...
	go mod tidy -diff

lint-clients: $(PYTHON)/installed $(NODE)/installed
	$(PYTHON)/bin/shellcheck .ci/run packaging/dist packaging/postinst packaging/prerm
	$(PYTHON)/bin/ruff check $(CLIENTS)
	$(PYTHON)/bin/ruff format --check $(CLIENTS)/*.py
	$(PYTHON)/bin/mypy --config-file $(CLIENTS)/pyproject.toml $(CLIENTS)/*.py
	npm --prefix $(CLIENTS) run --silent lint
	$(NODE)/.bin/eslint --max-warnings 0 --config $(CLIENTS)/eslint.config.js $(CONSOLE_JS)
	$(NODE)/.bin/tsc --noEmit --allowJs --checkJs --strict --target es2022 --lib es2022,dom,dom.iterable $(CONSOLE_JS)
	javac -Xlint:all,-path -Werror -proc:none -d .cache/classes -cp "$$(go run ./tests/classpath)" $(JAVA)

lint-rust:
	for crate in $(CRATES); do \
		cargo fmt --check --manifest-path $$crate/Cargo.toml; \
		cargo clippy --quiet --locked --all-targets --target wasm32-unknown-unknown --target "$$(rustc --print host-tuple)" \
			--target-dir .cache/rust --manifest-path $$crate/Cargo.toml -- -D warnings; \
	done

# It asks vuln.go.dev, or the copy that ARGS='-db URL' names, so its verdict changes while the code doesn't.
govulncheck:
	go run golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK_VERSION) $(ARGS) ./...

interop: $(PYTHON)/installed $(NODE)/installed
	@command -v kcat >/dev/null || { echo "make interop needs kcat: apt-get install kcat, or brew install kcat" >&2; exit 1; }
	@$(GO_TEST) -tags interop -p 2 -timeout 1h -run '$(INTEROP_TESTS)' $(ARGS) $(call tests_with,^//go:build interop)

faults:
	$(GO_TEST) -tags faults -timeout 0 -parallel 2 -v ./tests/faults $(ARGS)

soak:
	$(GO_TEST) -tags faults -timeout 0 -v ./tests/soak $(ARGS)

cluster:
	go build -o bin/localcluster ./tests/localcluster
	bin/localcluster $(ARGS)

fuzz:
	@for package in $(call tests_with,^func Fuzz); do \
		for fuzzer in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$package $$fuzzer"; \
			go test -run '^$$' -fuzz "^$$fuzzer\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

bench:
	go run ./tests/bench $(ARGS)

dist:
	packaging/dist $(DIST) $(PLATFORMS)

clean:
	rm -rf bin dist .cache $(NODE)

tools: $(GOLANGCI) $(PYTHON)/installed $(NODE)/installed

# Compiling it takes minutes, so conda-forge's build comes first where micromamba is at hand.
$(GOLANGCI):
	command -v micromamba >/dev/null && micromamba create -q -y -p $(abspath $(@D)/..) --override-channels -c conda-forge golangci-lint=$(GOLANGCI_VERSION) || \
		GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

$(PYTHON)/installed: $(CLIENTS)/requirements.txt
	python3 -m venv --clear $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(NODE)/installed: $(CLIENTS)/package-lock.json
	npm --prefix $(CLIENTS) ci --ignore-scripts --silent
	touch $@
