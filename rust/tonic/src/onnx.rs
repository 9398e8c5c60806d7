//! Runs the model on ONNX Runtime, as `loaders/onnx_runtime.py` does for the Python stacks.
//!
//! `ort` loads the library and the sessions. Calls go through the C API, because `ort` converts
//! every name and builds every tensor anew for each one, which for a table's many small inputs
//! costs more than the rest of a request.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use ort::AsPointer;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::sys::{ONNXTensorElementDataType as Element, ONNXType, OrtValue};

use crate::batch::Model;
use crate::body::LARGE;
use crate::config::{Config, Spec};
use crate::refusal::{Fault, Kind, Outcome, Refusal};
use crate::tensor::{Dtype, Tensor, push_text};

const _: () = assert!(cfg!(target_endian = "little"), "tensors go to the model as on the wire");

const BFLOAT16: Element = Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
/// NumPy has no bfloat16. It is the upper half of a float32, and is served as one.
const ELEMENTS: [(Element, Dtype); 14] = [
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, Dtype::Float32),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, Dtype::Int64),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, Dtype::Float64),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, Dtype::Str),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, Dtype::Bool),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, Dtype::Int8),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, Dtype::Int16),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, Dtype::Int32),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, Dtype::Uint8),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, Dtype::Uint16),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, Dtype::Uint32),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, Dtype::Uint64),
    (Element::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, Dtype::Float16),
    (BFLOAT16, Dtype::Float32),
];

fn dtype_of(element: Element) -> Option<Dtype> {
    ELEMENTS.iter().find(|(own, _)| *own == element).map(|&(_, dtype)| dtype)
}

/// Calls a function of the C API that returns a status. Every pointer given to one is to a live
/// value or session, to a local, or to a buffer of the length that goes with it.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        unsafe { ort::Error::result_from_status((ort::api().$function)($($argument),*)) }
            .map_err(refusal)
    };
}

#[cold]
fn refusal(error: ort::Error) -> Refusal {
    match error.code() {
        ort::ErrorCode::InvalidArgument => {
            Kind::BadRequest.because(stated_reason(error.message()).unwrap_or(error.message()))
        }
        _ => failed(error.message()),
    }
}

/// A converted graph refuses a row by failing in a node named `refuses: REASON #NUMBER`.
fn stated_reason(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("Name:'refuses: ")?;
    rest.rmatch_indices(" #").find_map(|(end, _)| {
        let (number, _) = rest[end + 2..].split_once('\'')?;
        number.parse::<u64>().ok().map(|_| &rest[..end])
    })
}

fn failed(cause: &str) -> Refusal {
    Kind::Failed.because(format!("the model failed: {cause}"))
}

/// One for each worker, with its own threads.
pub fn load(config: &Config) -> Result<Vec<Box<Model<'static>>>, Fault> {
    ort::init_from(&config.library)?.with_telemetry(false).commit();
    let one = |_| -> Result<Box<Model<'static>>, Fault> {
        let mut graph = Graph::new(config)?;
        Ok(Box::new(move |inputs| graph.run(inputs)))
    };
    (0..config.workers.max(1)).map(one).collect()
}

fn session(config: &Config) -> ort::Result<Session> {
    Session::builder()?
        .with_intra_threads(config.threads)?
        .with_inter_threads(1)?
        // An error comes back as a status. Logged too, bad requests could fill the disk.
        .with_log_level(LogLevel::Fatal)?
        .commit_from_file(&config.artifact)
}

struct Graph {
    feeds: Vec<Feed>,
    outputs: Vec<Dtype>,
    /// Of the inputs and then the outputs.
    names: Vec<*const c_char>,
    _names: Vec<CString>,
    session: Session,
}

// SAFETY: its pointers are to what it owns, and ONNX Runtime ties none of that to a thread.
unsafe impl Send for Graph {}

impl Graph {
    fn new(config: &Config) -> Result<Self, Fault> {
        let cannot = |cause| format!("cannot load {}: {cause}", config.artifact.display());
        let session = session(config).map_err(|error| cannot(error.to_string()))?;
        let feed = |spec: &Spec| {
            let input = session.inputs().iter().find(|input| input.name() == spec.name);
            let element = input.and_then(|it| it.dtype().tensor_type()).map(Element::from);
            let element = element.filter(|&it| dtype_of(it) == Some(spec.dtype));
            let lacking =
                || cannot(format!("it has no {} input {}", spec.dtype.datatype(), spec.name));
            element
                .map(|element| Feed { element, shape: Vec::new(), value: Value::NONE })
                .ok_or_else(lacking)
        };
        let feeds = config.inputs.iter().map(feed).collect::<Result<_, _>>()?;
        let specs = config.inputs.iter().chain(&config.outputs);
        let owned = specs.map(|it| CString::new(&*it.name)).collect::<Result<Vec<_>, _>>()?;
        let names = owned.iter().map(|name| name.as_ptr()).collect();
        let outputs = config.outputs.iter().map(|spec| spec.dtype).collect();
        Ok(Self { feeds, outputs, names, _names: owned, session })
    }

    fn run(&mut self, inputs: &[Tensor]) -> Outcome<Vec<Tensor>> {
        let mut fed = Vec::with_capacity(inputs.len());
        for (feed, tensor) in self.feeds.iter_mut().zip(inputs) {
            feed.fill(tensor)?;
            fed.push(feed.value.0.cast_const());
        }
        let mut results: Vec<_> = self.outputs.iter().map(|_| Value::NONE).collect();
        let (input_names, output_names) = self.names.split_at(self.feeds.len());
        let ran = call!(Run(
            self.session.ptr().cast_mut(),
            null(),
            input_names.as_ptr(),
            fed.as_ptr(),
            fed.len(),
            output_names.as_ptr(),
            output_names.len(),
            results.as_mut_ptr().cast()
        ));
        let read = |(value, &dtype): (&mut Value, &Dtype)| {
            let mut tensor = value.read()?;
            // The protocols carry a scalar as an array of one.
            if tensor.shape.is_empty() {
                tensor.shape.push(1);
            }
            tensor.cast(dtype).ok_or_else(|| failed("an output is not of its declared type"))
        };
        let outputs = ran.and_then(|()| results.iter_mut().zip(&self.outputs).map(read).collect());
        for (feed, tensor) in self.feeds.iter_mut().zip(inputs) {
            if tensor.data.len() >= LARGE {
                feed.value = Value::NONE;
            }
        }
        outputs
    }
}

/// An input's tensor in the runtime. A small one is kept for the next call of the same shape.
struct Feed {
    element: Element,
    shape: Vec<i64>,
    value: Value,
}

impl Feed {
    fn fill(&mut self, tensor: &Tensor) -> Outcome<()> {
        if self.value.0.is_null() || self.shape != tensor.shape {
            self.value = Value::NONE;
            self.shape.clone_from(&tensor.shape);
            let (allocator, shape) = (allocator()?, &self.shape);
            call!(CreateTensorAsOrtValue(
                allocator,
                shape.as_ptr(),
                shape.len(),
                self.element,
                &mut self.value.0
            ))?;
        }
        if tensor.dtype == Dtype::Str {
            for (index, text) in tensor.values().enumerate() {
                let mut buffer = null_mut();
                call!(GetResizedStringTensorElementBuffer(
                    self.value.0,
                    index,
                    text.len(),
                    &mut buffer
                ))?;
                // SAFETY: the buffer has just been given this length.
                unsafe { std::ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len()) };
            }
            return Ok(());
        }
        let count = self.shape.iter().product::<i64>() as usize;
        assert_eq!(count * tensor.dtype.width(), tensor.data.len(), "the checks let a misfit pass");
        if self.element != BFLOAT16 {
            self.value.bytes(tensor.data.len())?.copy_from_slice(&tensor.data);
            return Ok(());
        }
        let singles = tensor.data.as_chunks().0.iter().map(|&raw| f32::from_le_bytes(raw));
        for (half, single) in self.value.bytes(2 * count)?.as_chunks_mut().0.iter_mut().zip(singles)
        {
            *half = half::bf16::from_f32(single).to_le_bytes();
        }
        Ok(())
    }
}

fn allocator() -> Outcome<*mut ort::sys::OrtAllocator> {
    let mut allocator = null_mut();
    call!(GetAllocatorWithDefaultOptions(&mut allocator)).map(|()| allocator)
}

/// Owns an `OrtValue`, or is null.
#[repr(transparent)]
struct Value(*mut OrtValue);

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: nothing else owns it, and null is allowed.
        unsafe { (ort::api().ReleaseValue)(self.0) }
    }
}

impl Value {
    const NONE: Self = Self(null_mut());

    /// `length` must be that of the tensor's numbers.
    fn bytes(&mut self, length: usize) -> Outcome<&mut [u8]> {
        if length == 0 {
            return Ok(&mut []);
        }
        let mut data = null_mut();
        call!(GetTensorMutableData(self.0, &mut data))?;
        // SAFETY: the value owns so many bytes there, and is borrowed for as long.
        Ok(unsafe { std::slice::from_raw_parts_mut(data.cast(), length) })
    }

    fn part(&self, index: usize) -> Outcome<Self> {
        let (mut part, allocator) = (Self::NONE, allocator()?);
        call!(GetValue(self.0, index as i32, allocator, &mut part.0)).map(|()| part)
    }

    /// A sequence becomes its items stacked, and a map its values, as ZipMap's rows need.
    fn read(&mut self) -> Outcome<Tensor> {
        let mut kind = ONNXType::ONNX_TYPE_UNKNOWN;
        if !self.0.is_null() {
            call!(GetValueType(self.0, &mut kind))?;
        }
        match kind {
            ONNXType::ONNX_TYPE_TENSOR => self.read_tensor(),
            ONNXType::ONNX_TYPE_MAP => self.part(1)?.read(),
            ONNXType::ONNX_TYPE_SEQUENCE => self.read_sequence(),
            _ => Err(failed("an output is no tensor")),
        }
    }

    fn read_sequence(&self) -> Outcome<Tensor> {
        let mut count = 0;
        call!(GetValueCount(self.0, &mut count))?;
        if count == 0 {
            return Ok(Tensor { dtype: Dtype::Float64, shape: vec![0], data: Vec::new() });
        }
        let mut stacked = self.part(0)?.read()?;
        for index in 1..count {
            let item = self.part(index)?.read()?;
            if item.shape != stacked.shape {
                return Err(failed("the items of an output differ in shape"));
            }
            stacked.data.extend(item.data);
        }
        stacked.shape.insert(0, count as i64);
        Ok(stacked)
    }

    fn read_tensor(&mut self) -> Outcome<Tensor> {
        let (element, shape) = self.form()?;
        let dtype = dtype_of(element).ok_or_else(|| failed("no protocol has an output's type"))?;
        let count = shape.iter().product::<i64>() as usize;
        let data = match dtype {
            Dtype::Str => self.texts(count)?,
            _ if element == BFLOAT16 => {
                let halves = self.bytes(2 * count)?.as_chunks().0.iter();
                halves.flat_map(|&[low, high]| [0, 0, low, high]).collect()
            }
            _ => self.bytes(count * dtype.width())?.to_vec(),
        };
        Ok(Tensor { dtype, shape, data })
    }

    fn form(&self) -> Outcome<(Element, Vec<i64>)> {
        let (mut info, mut element, mut axes) = (null_mut(), BFLOAT16, 0);
        call!(GetTensorTypeAndShape(self.0, &mut info))?;
        let form = (|| {
            call!(GetTensorElementType(info, &mut element))?;
            call!(GetDimensionsCount(info, &mut axes))?;
            let mut shape = vec![0; axes];
            call!(GetDimensions(info, shape.as_mut_ptr(), axes)).map(|()| (element, shape))
        })();
        // SAFETY: it was made above, and is not used again.
        unsafe { (ort::api().ReleaseTensorTypeAndShapeInfo)(info) };
        form
    }

    fn texts(&self, count: usize) -> Outcome<Vec<u8>> {
        let (mut data, mut text) = (Vec::new(), Vec::<u8>::new());
        for index in 0..count {
            let mut length = 0;
            call!(GetStringTensorElementLength(self.0, index, &mut length))?;
            text.resize(length, 0);
            call!(GetStringTensorElement(self.0, length, index, text.as_mut_ptr().cast()))?;
            str::from_utf8(&text).map_err(|_| failed("an output is not UTF-8 text"))?;
            push_text(&text, &mut data);
        }
        Ok(data)
    }
}
