# `make chart` and `make install` fill in the version.
apiVersion: v2
name: weightpool
description: A keeper on every GPU node, and servers that hold one copy of their weights through it
type: application
version: "@VERSION@"
appVersion: "@VERSION@"
