# Nothing may come in, but to the service. Nothing may go out, but to DNS, PostgreSQL, Redis, S3 and OTLP.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-by-default}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: clients}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: netkiln, app.kubernetes.io/component: service}
  ingress:
    - from: [namespaceSelector: {matchLabels: {netkiln/client: "true"}}]
      ports: [{port: 50051}, {port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-stores}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: netkiln}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}, {port: 6379}, {port: 6380}, {port: 443}, {port: 8333}, {port: 4318}]
