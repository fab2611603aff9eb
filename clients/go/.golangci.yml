version: "2"
linters:
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
