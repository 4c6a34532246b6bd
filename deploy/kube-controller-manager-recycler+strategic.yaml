# A kubeadm patch that mounts a scrubber's template. Copy recycler-pod.yaml to
# /etc/kubernetes/recycler/pod.yaml on each control plane node (never into
# manifests/, where the kubelet would run it), and add to controllerManager.extraArgs:
#   pv-recycler-pod-template-filepath-nfs: /etc/kubernetes/recycler/pod.yaml
#   pv-recycler-pod-template-filepath-hostpath: /etc/kubernetes/recycler/pod.yaml
spec:
  containers:
    - name: kube-controller-manager
      volumeMounts:
        - name: recycler-template
          mountPath: /etc/kubernetes/recycler
          readOnly: true
  volumes:
    - name: recycler-template
      hostPath:
        path: /etc/kubernetes/recycler
        type: Directory
