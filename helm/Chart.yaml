apiVersion: v2
name: racemark
description: Finds the AI agent tool calls that raced, and puts the proof on the incident
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [agents, tracing, incidents]
