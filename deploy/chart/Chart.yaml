apiVersion: v2
name: chipmedic
description: Finds faulty NVIDIA GPUs and Ascend NPUs, withdraws them, and resets them when that is safe
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
keywords: [gpu, npu, nvidia, ascend, health]
