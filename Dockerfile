FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /klamm ./cmd/klamm && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /klamm /usr/bin/klamm
COPY --from=build --chown=65532:65532 /empty /var/lib/klamm
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
WORKDIR /var/lib/klamm
VOLUME /var/lib/klamm
EXPOSE 9092
# A file, so that KLAMM_* and KAFKA_* variables win over it.
COPY packaging/container.properties /etc/klamm/server.properties
ENTRYPOINT ["/usr/bin/klamm"]
CMD ["serve", "/etc/klamm/server.properties"]
