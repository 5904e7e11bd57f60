# Our wheel beside Debian 11's own Caffe: the oldest installation that we support. See docs/containers.md.
ARG BASE=debian:11.11-slim


FROM $BASE AS debian
WORKDIR /opt/recipe
COPY tools/setup/common.sh tools/setup/packages-demo.txt tools/setup/
COPY docker/apt-install docker/packages-stock.txt docker/
RUN docker/apt-install docker/packages-stock.txt tools/setup/packages-demo.txt
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1


# Without Debian's Numba, pip has to find one that suits the old NumPy. No extra may replace anything either.
FROM debian AS without-numba
COPY . /opt/caffe-siamese
RUN pip wheel --quiet --no-deps --wheel-dir /opt/wheel /opt/caffe-siamese
RUN /opt/caffe-siamese/docker/install-beside-caffe "$(echo /opt/wheel/*.whl)[export,mpi,test,lint]" \
    && caffe-siamese doctor
RUN /opt/caffe-siamese/docker/break-pycaffe


FROM debian AS stock
COPY docker/install-beside-caffe docker/
RUN echo python3-numba | docker/apt-install - \
    && useradd --create-home --uid 1000 caffe && install -d -o caffe -g caffe /opt/caffe-siamese
COPY --from=without-numba /opt/wheel /opt/wheel
RUN docker/install-beside-caffe "$(echo /opt/wheel/*.whl)[export,mpi,test]"
ENV PYTEST_ADDOPTS="-m 'not checkout'"
WORKDIR /opt/caffe-siamese
COPY --chown=caffe:caffe . ./
USER caffe
CMD ["pytest"]
