PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# poplibs' test commands and cycle counts, which are not part of this repository.
export POPLIBS_DATA ?= ../shared/poplibs

.PHONY: run test sweep lint bench score survey cost-model upstream clean

run: $(VENV)/.core
	$(BIN)/rnn-harness --sequence-size 4 --phase all

# Many tests start a process, which is far quicker with bytecode in place.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q rnn_harness device reference
	$(BIN)/python -m pytest -n auto --dist worksteal $(PYTEST)

# The slow tests, such as whole suites, of which `make test` runs samples. Not part of CI.
sweep:
	$(MAKE) test PYTEST="-m sweep"

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.core
	$(BIN)/python -m benchmarks.speed

# PyTorch and ONNX Runtime join in if they are installed.
score: $(VENV)/.core
	$(BIN)/python -m benchmarks.score

# Installs each runtime apart, under $(VENV)/survey. SURVEY="--runtime tract --whole" adds flags.
survey: $(VENV)/.core
	$(BIN)/python -m benchmarks.survey --folder $(VENV)/survey $(SURVEY)

cost-model: $(VENV)/.core
	$(BIN)/python -m benchmarks.cost_model $(POPLIBS_DATA)/cycles.csv

# All 333 argument lists of poplibs' own tests.
upstream: $(VENV)/.core
	set -e; for cell in rnn lstm gru; do \
		$(BIN)/rnn-harness suite --cell $$cell $(POPLIBS_DATA)/commands/$${cell}_layer.txt; \
	done

clean:
	rm -rf $(VENV) build dist *.egg-info .*_cache .hypothesis

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# .test, .lint and so on: the extra of that name.
$(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
