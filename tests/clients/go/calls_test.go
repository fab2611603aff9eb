package tests

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"haulyard"
	"haulyard/gen/chunkstorev1"
	"haulyard/gen/commonv1"
	"haulyard/gen/fetchv1"
	"haulyard/gen/iplocatev1"
	"haulyard/gen/kvsweepv1"
)

var large = strings.Repeat("键", 1_500_000)

func numbered(format string, count int) (all []string) {
	for n := range count {
		all = append(all, fmt.Sprintf(format, n+1))
	}
	return all
}

func startFetch(t *testing.T, client *haulyard.Client, directory string, bandwidth uint64) string {
	return must(client.Fetch.CreateJob(t.Context(), &fetchv1.CreateJobRequest{
		Url:         os.Getenv("YARD_FTP") + "/" + directory,
		Destination: "go/" + directory,
		Options:     &fetchv1.Options{Settle: durationpb.New(0), Bandwidth: bandwidth},
	})).Job.Info.Id
}

func startSweep(t *testing.T, client *haulyard.Client, rate uint64, keys ...string) string {
	create := &kvsweepv1.CreateJobRequest{Url: os.Getenv("YARD_REDIS"), Options: &kvsweepv1.Options{Rate: rate}}
	return must(client.StartSweep(t.Context(), create, slices.Values(keys))).Info.Id
}

func TestFetchIsWatchedToItsEndAndListed(t *testing.T) {
	client := secure(t)
	id := startFetch(t, client, "logs", 0)
	updates := must(collect(client.WatchFetch(t.Context(), id)))
	equal(t, updates[len(updates)-1].Info.State, commonv1.JobState_JOB_STATE_SUCCEEDED)
	equal(t, string(must(os.ReadFile(os.Getenv("YARD_FILES")+"/go/logs/7.log"))), "line 7\n")
	jobs := must(collect(client.FetchJobs(t.Context())))
	equal(t, slices.ContainsFunc(jobs, func(job *fetchv1.Job) bool { return job.Info.Id == id }), true)
	files := client.FetchedFiles(t.Context(), &fetchv1.ListFilesRequest{JobId: id, PageSize: 10})
	equal(t, len(must(collect(files))), 25)
}

func TestWatchReattachesAfterACrash(t *testing.T) {
	var crash sync.WaitGroup
	defer crash.Wait()
	client, restartOnce := secure(t), sync.OnceFunc(func() { crash.Go(restart) })
	var states []commonv1.JobState
	for job, err := range client.WatchFetch(t.Context(), startFetch(t, client, "slow", mib)) {
		states = append(states, must(job, err).Info.State)
		restartOnce()
	}
	equal(t, fmt.Sprint(slices.Compact(states)), "[JOB_STATE_RUNNING JOB_STATE_SUCCEEDED]")
}

func TestSweepJoinsLargeValuesAndKeepsBytes(t *testing.T) {
	client := secure(t)
	id := startSweep(t, client, 0, "large", "wide", "raw\xff", "absent")
	results := map[string]*kvsweepv1.KeyResult{}
	for _, result := range must(collect(client.SweepResults(t.Context(), id))) {
		results[result.Key+string(result.KeyRaw)] = result
	}
	equal(t, results["large"].Value, large)
	equal(t, len(results["wide"].Elements), 2)
	for _, element := range results["wide"].Elements {
		equal(t, element.Value, map[string]string{"large": large, "small": "1"}[element.Field])
	}
	equal(t, string(results["raw\xff"].ValueRaw), "\xfe\x00")
	equal(t, results["absent"].Status, kvsweepv1.KeyStatus_KEY_STATUS_MISSING)
	equal(t, must(collect(client.WatchSweep(t.Context(), id)))[0].Progress.Found, 3)
	jobs := must(collect(client.SweepJobs(t.Context())))
	equal(t, slices.ContainsFunc(jobs, func(job *kvsweepv1.Job) bool { return job.Info.Id == id }), true)
}

func TestEachResultComesOnceAcrossACrash(t *testing.T) {
	client, restartOnce, keys := secure(t), sync.OnceFunc(restart), numbered("user:%d", 5000)
	var seen []string
	for result, err := range client.SweepResults(t.Context(), startSweep(t, client, 2500, keys...)) {
		equal(t, must(result, err).Value, strings.Replace(result.Key, "user:", "name ", 1))
		seen = append(seen, result.Key)
		restartOnce()
	}
	slices.Sort(seen)
	slices.Sort(keys)
	equal(t, slices.Equal(seen, keys), true)
}

func TestValueThatABreakCutsInTwoComesWhole(t *testing.T) {
	client := flaky(t)
	id := startSweep(t, client, 0, slices.Repeat([]string{"large"}, 5)...)
	results := must(collect(client.SweepResults(t.Context(), id)))
	equal(t, len(results), 5)
	for _, result := range results {
		equal(t, result.Value, large)
	}
}

func TestResultsOfACancelledSweepEndInAnError(t *testing.T) {
	client := secure(t)
	id := startSweep(t, client, 10, numbered("user:%d", 5000)...)
	must(client.KvSweep.CancelJob(t.Context(), &kvsweepv1.CancelJobRequest{Id: id}))
	failsWith(t, "JOB_STATE", errorOf(collect(client.SweepResults(t.Context(), id))))
}

func TestKeysThatCancelMakeNoJob(t *testing.T) {
	client := secure(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	create := &kvsweepv1.CreateJobRequest{Url: os.Getenv("YARD_REDIS"), Id: "go-never"}
	_, err := client.StartSweep(ctx, create, func(yield func(string) bool) {
		slices.Values(numbered("%100d", 20_000))(yield)
		cancel()
	})
	equal(t, errors.Is(err, context.Canceled), true)
	failsWith(t, "JOB_NOT_FOUND", errorOf(collect(client.WatchSweep(t.Context(), create.Id))))
}

func TestListingTurnsPages(t *testing.T) {
	client, keys := secure(t), numbered("%04d", 1001)
	var puts sync.WaitGroup
	for _, key := range keys {
		puts.Go(func() { must(client.ChunkStore.Put(t.Context(), &chunkstorev1.PutRequest{Key: key, Table: "go"})) })
	}
	puts.Wait()
	objects := must(collect(client.Objects(t.Context(), haulyard.Name{Table: "go"})))
	equal(t, slices.EqualFunc(objects, keys, func(o *chunkstorev1.Object, key string) bool { return o.Key == key }), true)
}

func TestBulkLocateAgreesWithThePlainCall(t *testing.T) {
	client, rng := secure(t), rand.New(rand.NewPCG(1, 2))
	addresses := []string{"x", "1.0.1.1\n1.0.1.1", " 1.0.1.1:80\n", "240e:3b7::1", strings.Repeat("9", 300)}
	for range 2000 {
		addresses = append(addresses, fmt.Sprintf("%d.%d.%d.1", rng.IntN(256), rng.IntN(256), rng.IntN(256)))
	}
	for _, span := range [][2]rune{{0, 0xff}, {0x1680, 0x1680}, {0x180e, 0x180e}, {0x2000, 0x2060}, {0x3000, 0x3000}, {0xfeff, 0xfeff}} {
		for code := span[0]; code <= span[1]; code++ {
			addresses = append(addresses, string(code)+"1.0.1.1", "1.0.1.1"+strings.Repeat(string(code), 70))
		}
	}
	addresses = append(addresses, "")
	plain := must(client.IPLocate.BatchLocate(t.Context(), &iplocatev1.BatchLocateRequest{Ips: addresses})).Results
	answers := must(client.Locate(t.Context(), slices.Repeat(addresses, 70)))
	equal(t, len(answers), 70*len(plain))
	for n, answer := range answers {
		r := plain[n%len(plain)]
		equal(t, *answer, haulyard.Location{Status: r.Status, Country: r.Country, Province: r.Province, City: r.City, IDC: r.Idc})
	}
}

func TestClientCertificateAndANewTable(t *testing.T) {
	options := credentials()
	options.CertFile, options.KeyFile = os.Getenv("YARD_CERT_FILE"), os.Getenv("YARD_KEY_FILE")
	client := connect(t, "YARD_MUTUAL", options)
	city := func() string { return must(client.Locate(t.Context(), []string{"1.0.1.1"}))[0].City }
	equal(t, city() == "Go", false)
	equal(t, os.WriteFile(os.Getenv("YARD_TABLE"), []byte("network,city\n1.0.0.0/8,Go\n"), 0o600), nil)
	must(client.IPLocate.Reload(t.Context(), &iplocatev1.ReloadRequest{}))
	equal(t, city(), "Go")
}

func TestWrongTokenIsRefusedOnEveryKindOfCall(t *testing.T) {
	options := credentials()
	options.Token = "wrong"
	client, ctx := connect(t, "YARD_SERVER", options), t.Context()
	for _, err := range []error{
		errorOf(client.IPLocate.Locate(ctx, &iplocatev1.LocateRequest{})),
		errorOf(client.Open(ctx, haulyard.Name{Key: "a"})),
		errorOf(client.StartSweep(ctx, &kvsweepv1.CreateJobRequest{}, slices.Values([]string{"a"}))),
		errorOf(client.Locate(ctx, []string{"a"})),
	} {
		failsWith(t, "NOT_AUTHENTICATED", err)
		equal(t, status.Code(err), codes.Unauthenticated)
	}
}

func TestUnknownAuthorityIsNotTrusted(t *testing.T) {
	// grpc reports only the last address that it tried, and localhost may have two.
	t.Setenv("YARD_SERVER", strings.Replace(os.Getenv("YARD_SERVER"), "localhost", "127.0.0.1", 1))
	_, err := connect(t, "YARD_SERVER", haulyard.Options{Patience: -1}).Open(t.Context(), haulyard.Name{Key: "a"})
	failsWith(t, "SERVER_UNREACHABLE", err)
	mentions(t, "certificate", err)
}

func TestUnixSocket(t *testing.T) {
	client := connect(t, "YARD_SOCKET", haulyard.Options{})
	equal(t, must(client.Locate(t.Context(), []string{"1.0.1.1"}))[0].Province, "福建省")
}

func TestMistakesAreNamedBeforeAnyCall(t *testing.T) {
	mentions(t, "HOST:PORT", errorOf(haulyard.New("localhost", haulyard.Options{})))
	mentions(t, "https://", errorOf(haulyard.New(os.Getenv("YARD_PLAIN"), credentials())))
	mentions(t, "line breaks", errorOf(haulyard.New(os.Getenv("YARD_PLAIN"), haulyard.Options{Token: "token\n"})))
}
