PYTHON ?= python3
BIN := .venv/bin
DEMO := work_dirs/demo
QUIET := --cfg-options log_level=ERROR

.PHONY: install demo test lint

install: .venv/installed

# OpenMMLab asks for the build of OpenCV that needs libGL, which servers often lack.
.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[test,lint]"
	$(BIN)/python -c "import cv2" || $(BIN)/pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: install
	@echo "1/5 Training C-SAM on shapes"
	@$(BIN)/python tools/train.py configs/quickstart/csam_shapes.py --work-dir $(DEMO)/csam $(QUIET)
	@echo "2/5 Classifying shapes that it never saw"
	@$(BIN)/python tools/test.py configs/quickstart/csam_shapes.py $(DEMO)/csam \
		--work-dir $(DEMO)/csam --show-dir $(DEMO)/pictures/csam $(QUIET)
	@echo "3/5 Training DBAM's base learner (stage 1)"
	@$(BIN)/python tools/train.py configs/quickstart/pspnet_shapes.py --work-dir $(DEMO)/pspnet $(QUIET)
	@echo "4/5 Training DBAM (stage 2)"
	@$(BIN)/python tools/train.py configs/quickstart/dbam_shapes.py --work-dir $(DEMO)/dbam \
		$(QUIET) base_checkpoint=$(DEMO)/pspnet
	@echo "5/5 Segmenting shapes that it never saw"
	@$(BIN)/python tools/test.py configs/quickstart/dbam_shapes.py $(DEMO)/dbam \
		--work-dir $(DEMO)/dbam --show-dir $(DEMO)/pictures/dbam $(QUIET)

test: install
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
