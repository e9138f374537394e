# From the top of the checkout: docker build -f deploy/Dockerfile -t stream-pca .
# The full image has a C compiler, for Arm, where Faust has no wheel.
FROM python:3.14 AS build
WORKDIR /src
COPY pyproject.toml constraints.txt LICENSE README.md ./
COPY stream_pca stream_pca
RUN python -m venv --without-pip /opt/stream-pca \
    && pip --python /opt/stream-pca install --no-cache-dir --constraint constraints.txt .
COPY deploy/image/ /opt/stream-pca/bin/
RUN /opt/stream-pca/bin/prune && /opt/stream-pca/bin/compile-kernels

FROM python:3.14-slim
COPY --from=build /opt/stream-pca /opt/stream-pca
ENV PATH=/opt/stream-pca/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["/opt/stream-pca/bin/entrypoint"]
CMD ["--help"]
