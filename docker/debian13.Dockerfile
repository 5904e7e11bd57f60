# A plain Debian 13 on which `tools/run` has set everything up, as it does for a user. See docs/containers.md.
ARG BASE=debian:13-slim
FROM $BASE
RUN useradd --create-home --uid 1000 caffe && install -d -o caffe -g caffe /opt/caffe-siamese
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# The step that needs root.
WORKDIR /opt/recipe
COPY tools/setup/common.sh tools/setup/packages-*.txt tools/setup/
COPY docker/apt-install docker/
RUN docker/apt-install tools/setup/packages-*.txt

# The project is installed as a link to its folders, so its code can come later, and a change to it compiles nothing.
USER caffe
WORKDIR /opt/caffe-siamese
COPY --chown=caffe:caffe pyproject.toml ./
COPY --chown=caffe:caffe tools/run tools/
COPY --chown=caffe:caffe tools/setup/*-caffe tools/setup/*.py tools/setup/*.sh tools/setup/*.txt tools/setup/
RUN touch README.md && install -D -m 644 /dev/null python_layers/caffe_siamese/__init__.py \
    && install -D -m 644 /dev/null tools/caffe_siamese_tools/__init__.py && tools/run true

COPY --chown=caffe:caffe . ./
RUN tools/run caffe-siamese doctor
ENV VIRTUAL_ENV=/opt/caffe-siamese/.venv PATH=/opt/caffe-siamese/.venv/bin:$PATH PYTEST_ADDOPTS="-m 'not checkout'"
CMD ["pytest"]
