package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// writeCredentials creates the API server's keys, and a token and kubeconfig for
// the administrator, the controllers and each kubelet. forwarder is the API
// server's address outside the lab.
func (c *Cluster) writeCredentials(forwarder string) error {
	chain, key, err := cert.GenerateSelfSignedCertKey(controlPlaneIP,
		[]net.IP{net.ParseIP(apiServiceIP), net.IPv4(127, 0, 0, 1)}, []string{"kubernetes.default.svc"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	type user struct{ name, group, server, kubeconfig string }
	plane := c.controlPlane()
	users := []user{
		{"admin", "system:masters", forwarder, c.Kubeconfig()},
		{"controllers", "system:masters", controlPlaneIP, plane.path("kubeconfig")},
	}
	for _, node := range c.Nodes() {
		users = append(users, user{"system:node:" + node.Name(), "system:nodes", controlPlaneIP, node.disk(kubeletKubeconfig)})
	}
	var tokens strings.Builder
	for _, u := range users {
		token, name := rand.Text(), c.config.Name
		fmt.Fprintf(&tokens, "%s,%s,%[2]s,%s\n", token, u.name, u.group)
		err := clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + u.server, CertificateAuthorityData: chain}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
			Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
			CurrentContext: name,
		}, u.kubeconfig)
		if err != nil {
			return err
		}
	}
	return errors.Join(
		writeFile(plane.path("tls.crt"), chain, 0o644),
		writeFile(plane.path("tls.key"), key, 0o600),
		writeFile(plane.path("accounts.key"), signingKey, 0o600),
		writeFile(plane.path("tokens.csv"), []byte(tokens.String()), 0o600),
	)
}
