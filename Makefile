PYTHON ?= python3
VENV ?= .venv
# More requirements, such as JAX='jax==0.10.*' or JAX='jax[cuda13]'.
JAX ?= jax

.PHONY: demo test lint bench bench-gpu

demo: $(VENV)/.has-base
	$(VENV)/bin/evojax-core run configs/de_grid_ackley.toml --out results/demo

test: $(VENV)/.has-test
	$(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/.has-bench
	$(VENV)/bin/python -m bench.de
	$(VENV)/bin/python -m bench.matrix
	$(VENV)/bin/python -m bench.scaling

# PyTorch and the tests' processes share the card, so JAX must not take all of its memory.
bench-gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
bench-gpu: $(VENV)/.has-gpu-bench
	$(VENV)/bin/python -c 'import jax; print(jax.devices("gpu"))'
	$(VENV)/bin/pytest -q -n 4 --dist loadgroup
	$(VENV)/bin/python -m bench.de
	$(VENV)/bin/python -m bench.accelerator

$(VENV)/.has-%: pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -e '.$(if $(filter-out base,$*),[$*])' '$(JAX)'
	touch $@
