// Package haulyard is a client for Haulyard's four gRPC services. Start with [New].
package haulyard

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"haulyard/gen/chunkstorev1"
	"haulyard/gen/fetchv1"
	"haulyard/gen/iplocatev1"
	"haulyard/gen/kvsweepv1"
)

// Options are all optional. The files are PEM.
type Options struct {
	// Token is sent with every call, as a bearer token.
	Token string
	// CAFile is an authority to trust instead of the system's.
	CAFile string
	// CertFile and KeyFile are a client certificate and its private key.
	CertFile, KeyFile string
	// Patience is how long to go on calling again without progress: a minute if zero, and no time
	// at all if negative.
	Patience time.Duration
}

// Client is one connection, which goroutines may share. Its methods call again while the server is
// away. Its fields are the generated stubs, which call once. Both fail with an [*Error].
type Client struct {
	Fetch      fetchv1.FetchServiceClient
	ChunkStore chunkstorev1.ChunkStoreServiceClient
	KvSweep    kvsweepv1.KvSweepServiceClient
	IPLocate   iplocatev1.IpLocateServiceClient

	conn       *grpc.ClientConn
	patience   time.Duration
	dictionary atomic.Pointer[dictionary]
}

// New returns a client that connects at its first call. The address is HOST:PORT,
// https://HOST:PORT or unix:PATH.
func New(address string, options Options) (*Client, error) {
	target, err := targetOf(address)
	if err != nil {
		return nil, err
	}
	transport, err := options.transport(strings.HasPrefix(address, "https://"))
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(options.Token, func(r rune) bool { return r < '!' || r > '~' }) {
		return nil, errors.New("a token is ASCII without spaces or line breaks")
	}
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(bearer(options.Token)),
		grpc.WithUnaryInterceptor(translateUnary),
		grpc.WithStreamInterceptor(translateStream),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithReadBufferSize(256<<10),
		grpc.WithWriteBufferSize(256<<10),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
		// By default a server that has come back may go unnoticed for two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 15 * time.Second,
		}),
	)
	if err != nil {
		return nil, err
	}
	return &Client{
		Fetch:      fetchv1.NewFetchServiceClient(conn),
		ChunkStore: chunkstorev1.NewChunkStoreServiceClient(conn),
		KvSweep:    kvsweepv1.NewKvSweepServiceClient(conn),
		IPLocate:   iplocatev1.NewIpLocateServiceClient(conn),
		conn:       conn,
		patience:   cmp.Or(options.Patience, time.Minute),
	}, nil
}

// Close ends every call. Uploads under way commit nothing.
func (c *Client) Close() error { return c.conn.Close() }

var tcpAddress = regexp.MustCompile(`^(?:(https?)://)?(\[[^\]/]+\]|[^:/@\s]+)(?::(\d{1,5}))?/?$`)

func targetOf(address string) (string, error) {
	// For this scheme grpc sends "localhost" as the authority.
	if strings.HasPrefix(address, "unix:") {
		return address, nil
	}
	if parts := tcpAddress.FindStringSubmatch(address); parts != nil {
		usual := map[string]string{"http": "80", "https": "443"}
		if port := cmp.Or(parts[3], usual[parts[1]]); port != "" {
			return "dns:///" + parts[2] + ":" + port, nil
		}
	}
	return "", errors.New("the address must be HOST:PORT, https://HOST:PORT or unix:PATH")
}

func (o Options) transport(secure bool) (credentials.TransportCredentials, error) {
	if !secure {
		if o.CAFile+o.CertFile+o.KeyFile != "" {
			return nil, errors.New("certificates need TLS; start the address with https://")
		}
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{}
	if o.CAFile != "" {
		pem, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", o.CAFile)
		}
	}
	if o.CertFile+o.KeyFile != "" {
		identity, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot load CertFile and KeyFile: %w", err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return credentials.NewTLS(config), nil
}

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if token == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

// A token is also used on loopback, on Unix sockets and behind a mesh's sidecar.
func (bearer) RequireTransportSecurity() bool { return false }
