# Not yet built or run by Seatrial's own tests. See docs/upkeep.md.
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY examples /source/examples
RUN pip install --no-cache-dir "/source[grpc,clickhouse]" && rm -r /source \
    && useradd --system --create-home --home-dir /data seatrial
USER seatrial
WORKDIR /data
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["seatrial"]
CMD ["serve", "--host", "0.0.0.0"]
