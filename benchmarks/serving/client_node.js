// Its arguments are the gRPC address and the protocol's .proto file.
const { once } = require("node:events");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

async function main(address, proto) {
  const { inference } = grpc.loadPackageDefinition(loader.loadSync(proto));
  const tensor = { name: "x", datatype: "FP32", shape: [1, 4] };
  const typed = { modelName: "plus", inputs: [{ ...tensor, contents: { fp32Contents: [1, 2, 3, 4] } }] };
  const raw = { modelName: "plus", inputs: [tensor], rawInputContents: [Buffer.from(Float32Array.of(1, 2, 3, 4).buffer)] };
  const floats = (reply) => [0, 4, 8, 12].map((at) => reply.rawOutputContents[0].readFloatLE(at));
  const answers = [];
  for (const compression of [0, 1, 2]) {
    const options = { "grpc.default_compression_algorithm": compression };
    const client = new inference.GRPCInferenceService(address, grpc.credentials.createInsecure(), options);
    const infer = promisify(client.modelInfer).bind(client);
    answers.push((await infer(typed)).outputs[0].contents.fp32Contents, floats(await infer(raw)));
    const stream = client.modelStreamInfer();
    stream.end(raw);
    const [[reply], [status]] = await Promise.all([once(stream, "data"), once(stream, "status")]);
    answers.push(status.code === 0 && floats(reply.inferResponse));
    client.close();
  }
  console.log(JSON.stringify(answers));
}

main(...process.argv.slice(2));
