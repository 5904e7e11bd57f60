# Caffe and caffe-siamese, with the targets `cpu` and `gpu`. See docs/containers.md.
ARG BASE=debian:12.11-slim


FROM $BASE AS base
WORKDIR /opt/recipe
COPY tools/setup/common.sh tools/setup/packages-*.txt tools/setup/
COPY docker/apt-install docker/packages-runtime.txt docker/
RUN docker/apt-install docker/packages-runtime.txt tools/setup/packages-demo.txt
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1


FROM base AS toolchain
RUN docker/apt-install tools/setup/packages-build.txt tools/setup/packages-formats.txt


# A CAFFE_SOURCE that is a path is looked up in docker/source/.
FROM scratch AS caffe-recipe
COPY tools/setup/*-caffe tools/setup/*.py tools/setup/pycaffe-requirements.txt /tools/setup/
COPY docker/constraints.txt /docker/
COPY docker/source/ ./


FROM toolchain AS caffe-cpu
COPY --from=caffe-recipe / ./
ARG CAFFE_SOURCE=
RUN PIP_CONSTRAINT=$PWD/docker/constraints.txt CAFFE_DESTDIR=/staged tools/setup/build-caffe /opt/venv


# A stage of its own, so that the next one reruns only when the list changes.
FROM base AS requirements
COPY pyproject.toml tools/setup/pycaffe-requirements.txt ./
RUN cp pycaffe-requirements.txt requirements.txt && python3 >>requirements.txt -c 'import tomllib; \
project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
extras = [needs for name, needs in project["optional-dependencies"].items() if name != "lint"]; \
print(*sum(extras, project["dependencies"]), sep="\n")'


FROM base AS runtime
COPY docker/constraints.txt ./
COPY --from=requirements /opt/recipe/requirements.txt ./
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --quiet -c constraints.txt -r requirements.txt \
    && useradd --create-home --uid 1000 caffe && install -d -o caffe -g caffe /opt/caffe-siamese
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH PYTEST_ADDOPTS="-m 'not checkout'"
WORKDIR /opt/caffe-siamese


FROM runtime AS project
COPY . ./
RUN PIP_CONSTRAINT=$PWD/docker/constraints.txt pip install --quiet --no-deps --no-warn-script-location --root /staged .


FROM runtime AS cpu
COPY --from=caffe-cpu /staged /
COPY --from=project /staged /
COPY --chown=caffe:caffe . ./
USER caffe
CMD ["pytest"]


# What only `gpu` needs comes after `cpu`: Docker's legacy builder builds every stage before the target.
FROM toolchain AS cuda
COPY tools/setup/install-cuda tools/setup/
RUN tools/setup/install-cuda /opt/cuda


FROM cuda AS caffe-gpu
COPY --from=caffe-recipe / ./
COPY tools/setup/gpu/ tools/setup/gpu/
ARG CAFFE_SOURCE=
ARG CAFFE_CUDA_ARCHS="75 80 90"
RUN PIP_CONSTRAINT=$PWD/docker/constraints.txt CAFFE_DESTDIR=/staged CUDA_HOME=/opt/cuda \
    tools/setup/build-caffe /opt/venv


FROM runtime AS gpu
# The driver comes from the host, through NVIDIA's container toolkit.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda /opt/cuda/lib/libcudart.so.* /opt/cuda/lib/libcublas*.so.* /opt/cuda/lib/libcurand.so.* \
    /opt/cuda/lib/libcudnn*.so.* /opt/cuda/lib64/
COPY --from=caffe-gpu /staged /
COPY --from=project /staged /
COPY --chown=caffe:caffe . ./
USER caffe
CMD ["pytest", "--gpu", "0"]
