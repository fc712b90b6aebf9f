# Needs only Python 3.11+ and make. The first target that runs builds .venv.
PYTHON = python3
STUDY = martin2015
CERTIFICATES = certificates

BIN = .venv/bin
USER_TOOLS = .venv/.installed-cluster
DEV_TOOLS = .venv/.installed-dev
NAME = $(basename $(notdir $(STUDY)))
option = $(if $($2),--$1 "$($2)")
WHERE = $(call option,workers,WORKERS) $(call option,scheduler,SCHEDULER) \
	$(if $(filter tls://%,$(SCHEDULER)),--certificates "$(CERTIFICATES)")
RUN = $(BIN)/lgmix run "$(STUDY)" $(WHERE)

.DEFAULT_GOAL := help
.PHONY: help study quick questions supplement report cluster certificates test lint bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

study: $(USER_TOOLS) ## Run or resume a study and write its report [STUDY OUT REPLICATIONS WORKERS SCHEDULER]
	$(RUN) $(call option,out,OUT) $(call option,replications,REPLICATIONS)

quick: $(USER_TOOLS) ## The same with 3 replications, in results/STUDY-quick
	$(RUN) --out "$(or $(OUT),results/$(NAME)-quick)" --replications $(or $(REPLICATIONS),3)

questions: $(USER_TOOLS) ## Run or resume the three studies of the paper's open questions [OUT REPLICATIONS WORKERS SCHEDULER]
	for name in unequal-classes misspecified-curve enumeration; do \
		$(BIN)/lgmix run $$name --out "$(or $(OUT),results)/$$name" $(WHERE) \
			$(call option,replications,REPLICATIONS) || exit; \
	done

supplement: $(USER_TOOLS) ## Run or resume the five studies of Anderlucci and Viroli [OUT REPLICATIONS WORKERS SCHEDULER]
	$(BIN)/python -m lgmix.cli.supplement $(WHERE) \
		$(call option,out,OUT) $(call option,replications,REPLICATIONS)

report: $(USER_TOOLS) ## Write the report again from stored results [STUDY or OUT]
	$(BIN)/lgmix report "$(or $(OUT),results/$(NAME))"

cluster: $(USER_TOOLS) ## Keep a local cluster and its dashboard up, for SCHEDULER=tcp://127.0.0.1:8786 [WORKERS]
	$(BIN)/lgmix cluster $(call option,workers,WORKERS)

certificates: $(USER_TOOLS) ## Create the TLS files for a cluster of several hosts [CERTIFICATES]
	$(BIN)/python cluster/certificates.py "$(CERTIFICATES)"

test: $(DEV_TOOLS) ## Run the tests
	$(BIN)/pytest -n 2

lint: $(DEV_TOOLS) ## Check style, types and the layers' imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEV_TOOLS) ## Time the methods and the runner
	$(BIN)/python -m analyses.benchmark

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lgmix needs Python 3.11+: set PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# One stamp per extra of pyproject.toml. pip would spend half its time compiling, on one core, the libraries and
# their tests. Like pip, pass over a file that does not compile.
$(USER_TOOLS) $(DEV_TOOLS): .venv/.installed-%: pyproject.toml | $(BIN)/pip
	@echo "Installing lgmix and its dependencies into .venv"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[$*]"
	@$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	@touch $@
