"""An HTTP server on a loopback port, which serves inside a `with` block."""

import selectors
import socket
import threading
from http.server import ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    def __init__(self, handler, port=0):
        super().__init__(("127.0.0.1", port), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        self._stop, stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._serve_until, args=(stopped,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def shutdown(self):
        if self._thread.is_alive():
            with self._stop:
                self._stop.send(b".")  # Closing is not enough, since forks hold copies.
            self._thread.join()

    def _serve_until(self, stopped):
        """Serve without the polling of `serve_forever`, which costs either CPU or a slow stop."""
        with stopped, selectors.PollSelector() as selector:
            for each in self, stopped:
                selector.register(each, selectors.EVENT_READ)
            while all(key.fileobj is self for key, _ in selector.select()):
                self._handle_request_noblock()
