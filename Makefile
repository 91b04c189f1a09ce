# Each target installs what it is missing, and says so. ARGS is passed on to what it runs:
#     make run ARGS="--nodes 5"

.PHONY: build run test interop soak fuzz bench dist docs fixture help

build: ## Build target/release/plait
	@scripts/cargo build --release --locked --target-dir target

run: build ## Start a local three-node cluster
	@exec target/release/plait dev $(ARGS)

test: ## Run the tests
	@scripts/cargo test --locked $(ARGS)

interop: ## Run other people's clients and tools against Plait
	@tests/interop/run $(ARGS)

soak: ## Run the long simulations and fault tests
	@PLAIT_SEEDS=$${PLAIT_SEEDS:-100000} scripts/cargo test --profile soak --locked --test simulation -- --nocapture every_promise
	@scripts/cargo test --profile soak --locked --test cluster -- --ignored --nocapture --test-threads 1 --skip drills::
	@scripts/cargo test --profile soak --locked --test cluster -- --ignored --test-threads 2 drills::
	@scripts/cargo test --profile soak --locked --test faults -- --ignored --skip stability::
	@scripts/cargo test --profile soak --locked --test faults -- --ignored --test-threads 1 stability::

fuzz: ## Fuzz each parser for ten minutes
	@fuzz/run $(ARGS)

bench: build ## Measure Plait beside its peers
	@bench/run $(ARGS)

dist: ## Build a tarball and a .deb in target/dist, and try them
	@binary=$$(scripts/dist/build) && scripts/dist/pack "$$binary" target/dist
	@scripts/dist/check target/dist

docs: ## Rewrite the table in docs/configuration.md from the settings
	@REWRITE_DOCS=1 scripts/cargo test --locked --lib config::manual

fixture: ## Keep a data directory of this release in tests/fixtures
	@scripts/cargo test --locked --target-dir target --test cluster -- --ignored make_fixture
	@mv -iv target/tmp/data-*.tar.zst tests/fixtures

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-7s %s\n", $$1, $$2 }' Makefile
