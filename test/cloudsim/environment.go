package cloudsim

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Password is that of every account here. No log or error may show it.
const Password = "hunter2-Xq7"

var cloudVariable = regexp.MustCompile(`(?i)^(AWS|GOOGLE|GCE|CLOUDSDK|OS)_`)

// Confine gives this process and its children credentials for these clouds only, so
// that no SDK finds the user's own or asks a metadata service. Call it from TestMain.
func Confine() (stop func(), _ error) {
	dir, err := os.MkdirTemp("", "trimtab-clouds-")
	if err != nil {
		return nil, err
	}
	google := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" || strings.Count(req.PostFormValue("assertion"), ".") != 2 {
			reply(w, http.StatusBadRequest, object{"error": "invalid_grant"})
			return
		}
		reply(w, http.StatusOK, object{"access_token": newToken(), "token_type": "Bearer", "expires_in": 3600})
	}))
	stop = func() {
		stopMoto()
		google.Close()
		_ = os.RemoveAll(dir)
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return stop, err
	}
	credentials := filepath.Join(dir, "google.json")
	err = os.WriteFile(credentials, []byte(encode(object{
		"type": "service_account", "client_email": "trimtab@demo.invalid", "token_uri": google.URL,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})), 0o600)
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); cloudVariable.MatchString(name) {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": Password, "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": google.URL,
		"AWS_CONFIG_FILE": filepath.Join(dir, "none"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(dir, "none"),
		"GOOGLE_APPLICATION_CREDENTIALS": credentials, "GCE_METADATA_HOST": google.Listener.Addr().String(),
	} {
		err = errors.Join(err, os.Setenv(name, value))
	}
	motoLog = filepath.Join(dir, "moto.log")
	return stop, err
}
