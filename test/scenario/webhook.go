package scenario

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ServeTLS serves the handler on loopback, under the cluster's CA, until the test ends.
func (s *Scenario) ServeTLS(handler http.Handler) *httptest.Server {
	s.T.Helper()
	pair, err := s.Plane.CA.Issue("scenario")
	s.Must(err)
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	s.Must(err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	s.T.Cleanup(server.Close)
	return server
}

// Mutate has the API server apply a JSON patch to each object of the resource
// that is created or updated in the namespace. It takes effect shortly.
func (s *Scenario) Mutate(group, resource string, patch func(*admissionv1.AdmissionRequest) string) {
	s.T.Helper()
	server := s.ServeTLS(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, Patch: []byte(patch(review.Request)), PatchType: new(admissionv1.PatchTypeJSONPatch),
		}
		_ = json.NewEncoder(w).Encode(review) // the server reports a reply that it lacks
	}))
	s.Create(&registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Unique(resource)},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "scenario.trimtab.io", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: s.Plane.CA.Cert},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelMetadataName: s.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
			}},
		}},
	})
}
