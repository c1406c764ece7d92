# Put in your Gateway and your host name. Label the Gateway's namespace netkiln/client=true.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: netkiln}
spec:
  parentRefs: [{name: gateway, namespace: gateway}]
  hostnames: [netkiln.example.com]
  rules:
    - backendRefs: [{name: netkiln, port: 50051}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: netkiln}
spec:
  parentRefs: [{name: gateway, namespace: gateway}]
  hostnames: [netkiln-web.example.com]
  rules:
    - backendRefs: [{name: netkiln, port: 8080}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: netkiln}
spec:
  targetRefs: [{group: "", kind: Service, name: netkiln}]
  validation:
    hostname: netkiln.netkiln.svc
    caCertificateRefs: [{group: "", kind: ConfigMap, name: netkiln-ca}]
