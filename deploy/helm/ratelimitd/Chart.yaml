apiVersion: v2
name: ratelimitd
description: A rate-limit decision service for Envoy and Istio
type: application
version: 0.2.0
appVersion: 0.2.0
