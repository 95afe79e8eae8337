PYTHON ?= python3
BIN := .venv/bin
DEMO := work_dirs/demo
QUIET := --cfg-options log_level=ERROR

.PHONY: install demo reference test lint

install: .venv/installed

# OpenMMLab asks for the build of OpenCV that needs libGL, which servers often lack.
.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[test,lint]"
	$(BIN)/python -c "import cv2" || $(BIN)/pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

# Each test's whole table of scores and protocol is kept in a file.
demo: install
	@echo "1/3 Training C-SAM on generated shapes"
	@$(BIN)/python tools/train.py csam_shapes --work-dir $(DEMO)/csam $(QUIET) > /dev/null
	@$(BIN)/python tools/test.py csam_shapes $(DEMO)/csam --work-dir $(DEMO)/csam \
		--show-dir $(DEMO)/pictures/csam $(QUIET) > $(DEMO)/csam.txt
	@echo "2/3 Training DBAM's base learner (stage 1)"
	@$(BIN)/python tools/train.py pspnet_shapes --work-dir $(DEMO)/pspnet $(QUIET) > /dev/null
	@echo "3/3 Training DBAM (stage 2)"
	@$(BIN)/python tools/train.py dbam_shapes --work-dir $(DEMO)/dbam \
		$(QUIET) base_checkpoint=$(DEMO)/pspnet > /dev/null
	@$(BIN)/python tools/test.py dbam_shapes $(DEMO)/dbam --work-dir $(DEMO)/dbam \
		--show-dir $(DEMO)/pictures/dbam $(QUIET) > $(DEMO)/dbam.txt
	@echo "On shapes that they never saw, from one example:"
	@echo "C-SAM $$(grep '^accuracy:' $(DEMO)/csam.txt)"
	@echo "DBAM $$(grep '^mIoU:' $(DEMO)/dbam.txt)"
	@echo "Pictures and all scores: $(DEMO)"

reference: install
	$(BIN)/python docs/make_reference.py

# Many tests start a Python of their own, and each would compile the package if it may not save that.
test: install
	$(BIN)/python -m compileall -q mmfewshot_ext
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
