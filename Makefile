# Each target installs what it is missing, and says so. ARGS is passed on to what it runs:
#     make run ARGS="--nodes 5"

.PHONY: build run test interop soak bench help

build: ## Build target/release/plait
	@scripts/cargo build --release --locked --target-dir target

run: build ## Start a local three-node cluster
	@exec target/release/plait dev $(ARGS)

test: ## Run the tests
	@scripts/cargo test --locked $(ARGS)

interop: ## Run other people's clients and tools against Plait
	@tests/interop/run $(ARGS)

soak: ## Run the long simulations and fault tests
	@PLAIT_SEEDS=$${PLAIT_SEEDS:-100000} scripts/cargo test --release --locked --test simulation -- --nocapture every_promise
	@scripts/cargo test --release --locked --test cluster -- --ignored --nocapture --test-threads 1 --skip drills::
	@scripts/cargo test --release --locked --test cluster -- --ignored --test-threads 2 drills::
	@scripts/cargo test --release --locked --test faults -- --ignored

bench: build ## Measure Plait beside its peers
	@bench/run $(ARGS)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-7s %s\n", $$1, $$2 }' Makefile
