# From the repository's root: docker build -f docker/Dockerfile -t tunarag .
ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/tunarag UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
RUN pip install --no-cache-dir uv==0.14.0
WORKDIR /src
ARG EXTRAS="frameworks postgres dask otel"
# The dependencies get a layer of their own, which an edit to the source does not rebuild.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project $(for extra in $EXTRAS; do echo --extra $extra; done)
COPY README.md ./
COPY tunarag tunarag
COPY service service
RUN uv sync --locked --no-dev --no-editable $(for extra in $EXTRAS; do echo --extra $extra; done)
# What your own app imports, such as langchain-openai.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || uv pip install --python "$UV_PROJECT_ENVIRONMENT" $PACKAGES

FROM python:${PYTHON}-slim
RUN useradd --uid 10001 --home-dir /data --no-create-home tunarag && install -d -m 700 -o tunarag /data
COPY --from=build /opt/tunarag /opt/tunarag
ENV PATH=/opt/tunarag/bin:$PATH TUNARAG_HOME=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /app
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080, timeout=4); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["tunarag"]
CMD ["serve", "--demo", "--host", "0.0.0.0"]
