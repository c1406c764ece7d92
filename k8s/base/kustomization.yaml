# Each overlay supplies the Secrets netkiln-stores, netkiln-key and netkiln-tls.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: netkiln
resources: [namespace.yaml, service.yaml, worker.yaml, network.yaml]
