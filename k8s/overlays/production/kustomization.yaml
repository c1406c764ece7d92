# For your own PostgreSQL, Redis and S3, named in secrets/stores.env. It needs KEDA and the Gateway API.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: netkiln
resources: [../../base, scaling.yaml, gateway.yaml]
images:  # Add your registry to each new name.
  - {name: netkiln-service, newName: netkiln-service}
  - {name: netkiln-worker, newName: netkiln-worker}
secretGenerator:
  - {name: netkiln-stores, envs: [secrets/stores.env]}
  - {name: netkiln-key, envs: [secrets/key.env]}
  - {name: netkiln-tls, type: kubernetes.io/tls, files: [secrets/tls.crt, secrets/tls.key]}
configMapGenerator:
  - {name: netkiln-ca, files: [ca.crt=secrets/tls.crt], options: {disableNameSuffixHash: true}}
