- id: gpuscope-check
  name: gpuscope check
  description: Refuse Kubernetes manifests whose GPU workloads can never run.
  entry: gpuscope check --allow-waiting
  language: python
  files: (^|/)(k8s|kubernetes|manifests|deploy)/.*\.ya?ml$
  # A Helm chart has to be rendered first.
  exclude: (^|/)templates/
  # A quota in one file applies to the workloads in the others.
  require_serial: true
