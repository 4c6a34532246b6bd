package ovirt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

var (
	errNoSuchPath = errors.New("404 Not Found")
	errRefused    = errors.New("401 Unauthorized")
)

func (p *provider) send(req *http.Request, into any) error {
	req.Header.Set("Accept", "application/json")
	resp, err := p.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(into)
	case http.StatusNotFound:
		err = errNoSuchPath
	case http.StatusUnauthorized:
		err = errRefused
	default:
		err = errors.New(resp.Status)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", req.Method, req.URL.Path, err)
	}
	return nil
}

func (p *provider) signIn(ctx context.Context, form url.Values) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(p.api, "/api")+"/sso/oauth/token", strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	var reply struct {
		Token string `json:"access_token"`
	}
	if err = p.send(req, &reply); err == nil && reply.Token == "" {
		err = errors.New("the engine gave no token")
	}
	if err != nil {
		// Not wrapped: its 404 would pass for a machine's.
		return "", fmt.Errorf("sign in: %s; check uri, username and password in --cloud-config", err.Error())
	}
	return reply.Token, nil
}

// get reads machines with their addresses. It signs in again if the session has expired.
func (p *provider) get(ctx context.Context, path string, query url.Values, into any) error {
	query.Set("follow", "reported_devices")
	for refused := ""; ; {
		token, err := p.token.Fresh(ctx, func(token string) bool { return token == refused })
		if err != nil {
			return err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.api+path+"?"+query.Encode(), nil)
		if err != nil {
			return err
		}
		req.Header.Set("Authorization", "Bearer "+token)
		req.Header.Set("Version", "4")
		if err := p.send(req, into); !errors.Is(err, errRefused) || refused != "" {
			return err
		}
		refused = token
	}
}
