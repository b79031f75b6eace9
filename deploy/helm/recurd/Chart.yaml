apiVersion: v2
name: recurd
description: Shared training daemons, each with its own address, GPUs and state
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
