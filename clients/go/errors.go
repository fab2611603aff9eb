package haulyard

import (
	"context"
	"errors"
	"io"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"haulyard/gen/commonv1"
)

// Error is a failed call or job. It also works with the status package, and [errors.Is] matches it
// to [context.Canceled] and [context.DeadlineExceeded].
type Error struct {
	Code    codes.Code
	Reason  commonv1.ErrorReason
	Message string
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus returns the code and the message.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// Is matches the context's error that has the same meaning.
func (e *Error) Is(target error) bool {
	return target == context.Canceled && e.Code == codes.Canceled ||
		target == context.DeadlineExceeded && e.Code == codes.DeadlineExceeded
}

// Transient reports whether the same call may well succeed a moment later.
func (e *Error) Transient() bool {
	return e.Code == codes.Unavailable || e.Reason == commonv1.ErrorReason_ERROR_REASON_OVERLOADED
}

// ReasonOf returns the reason of the [*Error] in err's chain, or UNSPECIFIED if there is none.
func ReasonOf(err error) commonv1.ErrorReason {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Reason
	}
	return commonv1.ErrorReason_ERROR_REASON_UNSPECIFIED
}

var errCutShort = &Error{
	codes.Unavailable,
	commonv1.ErrorReason_ERROR_REASON_SERVER_UNREACHABLE,
	"the server's reply ended before its last message",
}

// expectingMore is for a stream whose last message has not come.
func expectingMore(err error) error {
	if err == io.EOF {
		return errCutShort
	}
	return err
}

func superseded(message string) error {
	return &Error{codes.Aborted, commonv1.ErrorReason_ERROR_REASON_SUPERSEDED, message}
}

func translate(err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	from := status.Convert(err)
	failure := &Error{Code: from.Code(), Message: from.Message()}
	switch failure.Code {
	case codes.Unavailable:
		failure.Reason = commonv1.ErrorReason_ERROR_REASON_SERVER_UNREACHABLE
	case codes.DeadlineExceeded:
		failure.Reason = commonv1.ErrorReason_ERROR_REASON_DEADLINE_EXCEEDED
	}
	for _, detail := range from.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == "haulyard" {
			failure.Reason = commonv1.ErrorReason(commonv1.ErrorReason_value[info.Reason])
		}
	}
	return failure
}

func translateUnary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	return translate(invoke(ctx, method, request, reply, conn, options...))
}

func translateStream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, translate(err)
	}
	return translatedStream{stream}, nil
}

type translatedStream struct{ grpc.ClientStream }

func (s translatedStream) SendMsg(message any) error {
	return translate(s.ClientStream.SendMsg(message))
}

func (s translatedStream) RecvMsg(message any) error {
	return translate(s.ClientStream.RecvMsg(message))
}
