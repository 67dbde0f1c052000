# The demo's home and address. Set either on the command line.
PURSER_HOME ?= .demo
LISTEN ?=

GUESTS = -p purser-sdk -p 'purser-connector-*' -p 'purser-fixture-*'
VENV = .tools/venv
CLIENTS = host/cli/tests/clients
TOOLS = toolchain $(VENV)/installed $(CLIENTS)/node_modules/installed

.PHONY: demo test lint simulate toolchain FORCE

demo: toolchain
	cargo run --locked --bin purser -- demo --home '$(PURSER_HOME)' $(if $(LISTEN),--listen '$(LISTEN)')

test: $(TOOLS)
	cargo test --locked -p purser-sdk
	cargo test --locked

lint: $(TOOLS)
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --target wasm32-wasip2 $(GUESTS) -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	.tools/node $(CLIENTS)/node_modules/.bin/biome ci --indent-style=space --line-width=100 $(CLIENTS)/*.mjs

simulate: toolchain
	cargo run --locked --release --bin purser-bench -- simulate --seeds 1000000

toolchain:
	@sh scripts/toolchain.sh

$(VENV)/installed: $(CLIENTS)/requirements.txt
	@sh scripts/python.sh $(VENV) $<
	@touch $@

$(CLIENTS)/node_modules/installed: $(CLIENTS)/package-lock.json $(if $(wildcard .tools/node),,FORCE)
	@sh scripts/node.sh .tools/node $(CLIENTS)
	@touch $@
