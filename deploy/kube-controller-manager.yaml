# kubeadm's static pod for the controller manager, with Trimtab in it. Only the
# image differs from what kubeadm writes to /etc/kubernetes/manifests; keep
# whatever other flags and mounts yours has.
apiVersion: v1
kind: Pod
metadata:
  name: kube-controller-manager
  namespace: kube-system
  labels:
    component: kube-controller-manager
    tier: control-plane
spec:
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  containers:
  - name: kube-controller-manager
    image: localhost/trimtab/controller-manager:devel
    command:
    - kube-controller-manager
    - --authentication-kubeconfig=/etc/kubernetes/controller-manager.conf
    - --authorization-kubeconfig=/etc/kubernetes/controller-manager.conf
    - --bind-address=127.0.0.1
    - --client-ca-file=/etc/kubernetes/pki/ca.crt
    - --cluster-name=kubernetes
    - --cluster-signing-cert-file=/etc/kubernetes/pki/ca.crt
    - --cluster-signing-key-file=/etc/kubernetes/pki/ca.key
    - --controllers=*,bootstrapsigner,tokencleaner
    - --kubeconfig=/etc/kubernetes/controller-manager.conf
    - --leader-elect=true
    - --requestheader-client-ca-file=/etc/kubernetes/pki/front-proxy-ca.crt
    - --root-ca-file=/etc/kubernetes/pki/ca.crt
    - --service-account-private-key-file=/etc/kubernetes/pki/sa.key
    - --use-service-account-credentials=true
    ports:
    - {name: probe-port, containerPort: 10257}
    resources:
      requests: {cpu: 200m}
    startupProbe:
      httpGet: {scheme: HTTPS, host: 127.0.0.1, port: probe-port, path: /healthz}
      initialDelaySeconds: 10
      periodSeconds: 10
      timeoutSeconds: 15
      failureThreshold: 24
    livenessProbe:
      httpGet: {scheme: HTTPS, host: 127.0.0.1, port: probe-port, path: /healthz}
      initialDelaySeconds: 10
      periodSeconds: 10
      timeoutSeconds: 15
      failureThreshold: 8
    volumeMounts:
    - {name: k8s-certs, mountPath: /etc/kubernetes/pki, readOnly: true}
    - {name: kubeconfig, mountPath: /etc/kubernetes/controller-manager.conf, readOnly: true}
    - {name: flexvolume-dir, mountPath: /usr/libexec/kubernetes/kubelet-plugins/volume/exec}
  volumes:
  - name: k8s-certs
    hostPath: {path: /etc/kubernetes/pki, type: DirectoryOrCreate}
  - name: kubeconfig
    hostPath: {path: /etc/kubernetes/controller-manager.conf, type: FileOrCreate}
  - name: flexvolume-dir
    hostPath: {path: /usr/libexec/kubernetes/kubelet-plugins/volume/exec, type: DirectoryOrCreate}
