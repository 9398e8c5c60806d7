from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from servemark.guest import config, oip, runtimes

settings = config.read()
predict = runtimes.load(settings)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        call = oip.RestCall(settings, self.rfile.read(int(self.headers["content-length"])))
        body, _ = call.reply(predict(call.inputs))
        self.send_response_only(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(config.address("http"), Handler).serve_forever()
