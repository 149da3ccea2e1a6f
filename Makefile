PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
# More requirements, such as JAX='jax==0.10.*' or JAX='jax[cuda13]'.
JAX ?= jax

# The tests mostly wait for the compiler, which runs a fifth faster if glibc keeps freed memory.
MALLOC = hugetlb=1 top_pad=67108864 trim_threshold=1073741824 tcache_count=2000
TUNED = GLIBC_TUNABLES=$(subst $() ,:,$(addprefix glibc.malloc.,$(MALLOC)))
PYTEST = $(TUNED) $(VENV)/bin/pytest -q -n auto --maxprocesses 4 --dist loadgroup
# Only sweeps spread over several devices.
SWEEP_TESTS = $(patsubst %,tests/test_%.py,sweep storage folders wide)
WIDE_TESTS = $(SWEEP_TESTS) $(patsubst %,tests/test_%.py,contract minimize answers swept_args pareto)

.PHONY: demo test test-slow test-wide lint bench bench-gpu gpu-counts

demo: $(VENV)/.has-base
	$(VENV)/bin/evojax-core run configs/de_grid_ackley.toml --out results/demo

test: $(VENV)/.has-test
	$(PYTEST) -m 'not slow'

# gymnax would hold JAX back to the last that it knows, so the extra has only what it needs.
test-slow: $(VENV)/.has-test
	$(VENV)/bin/pip install -q --no-deps 'gymnax>=1.1'
	$(PYTEST) -m slow

# The accelerator's programs on a CPU: on one device, and then on four for what spreads over them.
test-wide: export EVOJAX_CORE_WIDE = 1
test-wide: $(VENV)/.has-test
	$(PYTEST) -m 'not slow' $(WIDE_TESTS)
	JAX_NUM_CPU_DEVICES=4 $(PYTEST) $(SWEEP_TESTS) \
		-k '(not slow or run_agrees_with_minimize) and not first_generations'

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

# This installs 3.8 GB of CUDA libraries, but needs no card.
gpu-counts: $(VENV)/.has-gpu-counts
	$(VENV)/bin/python -m bench.gpu_counts

$(VENV)/.has-%: pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -e '.$(if $(filter-out base,$*),[$*])' '$(JAX)'
	touch $@
