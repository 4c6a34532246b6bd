package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/trimtab/controller-manager/internal/version"
)

const (
	assetsVariable = "KUBEBUILDER_ASSETS"
	setupEnvtest   = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
)

// Binaries is the directory that holds kube-apiserver.
type Binaries string

// Path returns one of Kubernetes' programs, from beside kube-apiserver or else from PATH.
func (b Binaries) Path(program string) (string, error) {
	if path, err := exec.LookPath(filepath.Join(string(b), program)); err == nil {
		return path, nil
	}
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("%s is neither in %s nor on PATH; put release %s of it there", program, b, version.Kubernetes)
}

// FindBinaries finds or installs kube-apiserver. It says on progress what it installs.
func FindBinaries(ctx context.Context, progress io.Writer) (Binaries, error) {
	if dir := os.Getenv(assetsVariable); dir != "" {
		if !holds(dir, "kube-apiserver") {
			return "", fmt.Errorf("%s is %s, which holds no kube-apiserver; correct or unset it", assetsVariable, dir)
		}
		return Binaries(dir), nil
	}
	var tried []error
	for _, find := range []func(context.Context, io.Writer) (string, error){fromPath, fromConda, fromEnvtest} {
		dir, err := find(ctx, progress)
		if err == nil {
			return Binaries(dir), nil
		}
		tried = append(tried, fmt.Errorf("  - %w", err))
	}
	return "", fmt.Errorf("no kube-apiserver %s was found. Set %s to a directory that holds it and kubectl, or install micromamba. Tried:\n%w",
		version.Kubernetes, assetsVariable, errors.Join(tried...))
}

func holds(dir, program string) bool {
	_, err := exec.LookPath(filepath.Join(dir, program))
	return err == nil
}

func fromPath(ctx context.Context, _ io.Writer) (string, error) {
	path, err := exec.LookPath("kube-apiserver")
	if err != nil {
		return "", errors.New("PATH: it has none")
	}
	said, err := output(ctx, path, "--version")
	if err != nil || !strings.Contains(said, "v"+version.Kubernetes+".") {
		return "", fmt.Errorf("PATH: %s is %q", path, said)
	}
	return filepath.Dir(path), nil
}

func fromConda(ctx context.Context, progress io.Writer) (string, error) {
	return Install(ctx, progress, "kubernetes-"+version.Kubernetes, "kube-apiserver",
		"kubernetes-server="+version.Kubernetes, "kubernetes-client="+version.Kubernetes)
}

// Install returns the directory that holds the program. It first installs the
// packages from conda-forge, under that name in the user's cache, if need be.
func Install(ctx context.Context, progress io.Writer, name, program string, packages ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("conda-forge: %w", err)
	}
	prefix := filepath.Join(cache, "trimtab", name)
	unlock, err := Lock(prefix + ".lock") // test packages start side by side
	if err != nil {
		return "", fmt.Errorf("conda-forge: %w", err)
	}
	defer unlock()
	bin, complete := filepath.Join(prefix, "bin"), filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err == nil && holds(bin, program) {
		return bin, nil
	}
	for _, tool := range []string{"micromamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		fmt.Fprintf(progress, "Installing %s from conda-forge into %s\n", name, prefix)
		if err = os.RemoveAll(prefix); err == nil {
			_, err = output(ctx, tool, append([]string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}, packages...)...)
		}
		if err != nil {
			return "", fmt.Errorf("conda-forge: %w", err)
		}
		return bin, os.WriteFile(complete, nil, 0o600)
	}
	return "", errors.New("conda-forge: neither micromamba nor conda is on PATH")
}

func fromEnvtest(ctx context.Context, progress io.Writer) (string, error) {
	command := []string{"setup-envtest"}
	if _, err := exec.LookPath(command[0]); err != nil {
		command = []string{"go", "run", setupEnvtest}
	}
	fmt.Fprintf(progress, "Asking setup-envtest for Kubernetes %s\n", version.Kubernetes)
	dir, err := output(ctx, command[0], append(command[1:], "use", version.Kubernetes+".x", "--print", "path")...)
	if err != nil {
		return "", fmt.Errorf("setup-envtest: %w", err)
	}
	return dir, nil
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, lastLines(stderr.String(), 3))
	}
	return strings.TrimSpace(string(out)), err
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
