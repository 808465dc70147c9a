PYTHON ?= python3
# The fused kernels need a JAX that needs Python 3.12. The variable lets pyenv find it.
PYTHON_H100 ?= PYENV_VERSION=3.12 python3.12
# Few of the installed modules are ever imported, so each is compiled on its first import, and kept.
INSTALL = -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run docs test test-promises test-slow test-extras test-slow-extras test-h100 test-installs lint bench clean

run: .venv/.run
	.venv/bin/jaxpg train --env CartPole-v1 $(ARGS)

test: .venv/.test
	.venv/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# The other tests turn XLA's optimisations off, to compile sooner. These have the compiler that users have.
test-promises: .venv/.test
	.venv/bin/python -m pytest -m usual_compiler -n 2 $(ARGS)

# Most of these train, or start processes. Together they take longer than CI allows on a slow machine.
test-slow: .venv/.test
	.venv/bin/python -m pytest -m "slow and not usual_compiler and not extras" -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# The other suites and ONNX bring many packages, so they get an environment of their own.
test-extras: .venv-extras/.ready
	.venv-extras/bin/python -m pytest -m "extras and not slow" -n 2 --dist loadfile $(ARGS)

test-slow-extras: .venv-extras/.ready
	.venv-extras/bin/python -m pytest -m "extras and slow" $(ARGS)

# NVIDIA's compiler stays out of the other environments, where JAX would warn that it finds no GPU.
test-h100: .venv-h100/.ready
	JAX_PLATFORMS=cpu .venv-h100/bin/python -m pytest -m h100 -n 2 tests/benchmarks/test_h100.py \
		tests/backends/test_kernels.py tests/backends/test_fused_path.py $(ARGS)

# Each extra that a CPU can use, alone in a new environment. EXTRAS=pgx tries one.
EXTRAS ?= brax playground craftax jumanji pgx jaxmarl pettingzoo gym atari envpool onnx video wandb bench sb3 sbx rltools
test-installs:
	PYTHON=$(PYTHON) tests/envs/installs.sh $(EXTRAS)

lint: .venv/.lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

# The references, then the site, in site/html. It runs the notebook, and a broken link fails it.
docs: .venv/.docs
	.venv/bin/python -m docs.reference
	rm -rf site
	.venv/bin/python -m sphinx --quiet --fail-on-warning --conf-dir docs . site/html
	cp site/html/README.html site/html/index.html

bench: .venv/.bench
	.venv/bin/python -m benchmarks.speed $(ARGS)

clean:
	rm -rf .venv .venv-extras .venv-h100 site

.venv/.run: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) .
	touch $@

.venv/.test .venv/.lint .venv/.bench .venv/.docs: .venv/.%: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) ".[$*]"
	touch $@

.venv-extras/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-extras
	.venv-extras/bin/python $(INSTALL) ".[test,brax,playground,craftax,jumanji,pgx,jaxmarl,gym,atari,envpool,onnx,wandb,rltools]" optuna
	# The extra pettingzoo, without mpe2's pygame-ce, which would overwrite the files of Craftax's pygame.
	.venv-extras/bin/python -m pip install --quiet --no-compile --no-deps pettingzoo mpe2
	touch $@

.venv-h100/.ready: pyproject.toml
	$(PYTHON_H100) -m venv --clear .venv-h100
	.venv-h100/bin/python $(INSTALL) ".[h100]" pytest pytest-xdist
	touch $@
