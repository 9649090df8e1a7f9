# From the top of a clone: docker build -f docs/deploy/Dockerfile -t sealhost .
FROM golang:1.26-bookworm AS build
ARG VERSION=v0.1.0-dev
WORKDIR /src
COPY . .
RUN make install VERSION="$VERSION" DESTDIR=/out

# Vendors build their PKCS#11 libraries for glibc. Mount yours at /opt/vendor, or copy it there in an image of your own.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
RUN useradd --uid 10001 --home-dir /var/lib/sealhost --shell /usr/sbin/nologin sealhost \
    && install -d -o sealhost -g sealhost -m 750 /var/lib/sealhost \
    && install -d /opt/vendor
USER 10001:10001
ENV SEALHOST_CONFIG=/etc/sealhost/config.toml PROJECT_ROOT=/var/lib/sealhost LD_LIBRARY_PATH=/opt/vendor/lib
# Only these two are written: the record, and the plugins' sockets.
VOLUME ["/var/lib/sealhost", "/tmp"]
EXPOSE 8470
ENTRYPOINT ["sealhost"]
CMD ["serve", "--listen", ":8470"]
