# The demo's home and address. Set either on the command line.
PURSER_HOME ?= .demo
LISTEN ?=

GUESTS = -p purser-sdk -p 'purser-connector-*' -p 'purser-fixture-*'
VENV = .tools/venv

.PHONY: demo test lint simulate toolchain

demo: toolchain
	cargo run --locked --bin purser -- demo --home '$(PURSER_HOME)' $(if $(LISTEN),--listen '$(LISTEN)')

test: toolchain $(VENV)/installed
	cargo test --locked -p purser-sdk
	cargo test --locked

lint: toolchain $(VENV)/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --target wasm32-wasip2 $(GUESTS) -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .

simulate: toolchain
	cargo run --locked --release --bin purser-bench -- simulate --seeds 1000000

toolchain:
	@sh scripts/toolchain.sh

$(VENV)/installed: host/cli/tests/clients/requirements.txt
	@sh scripts/python.sh $(VENV) $<
	@touch $@
